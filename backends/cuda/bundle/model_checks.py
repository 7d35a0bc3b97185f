"""Whole models, run and trained, against PyTorch in float64."""

import copy

import geartrain
import models
import torch
from bench import Bench, as_type, expect_as_close_as_eager, in_float64, joined, load
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel


def prepare(
    bench: Bench, name: str, dtype: torch.dtype
) -> tuple[geartrain.Model, nn.Module, models.Inputs]:
    """Our model, PyTorch's, and the inputs of each call."""
    module, inputs = models.MODELS[name](bench.small)
    module = module.eval().requires_grad_(False).to(dtype)
    model = load(module, as_type(inputs(0), dtype), update_state_in_place=name == "llama_cache")
    return model, module.to(bench.place), lambda call: bench.placed(as_type(inputs(call), dtype))


def answers(bench: Bench, name: str, dtype: str) -> None:
    """The calls share the cache, if there is one. Those after the second replay a graph."""
    model, module, inputs = prepare(bench, name, getattr(torch, dtype))
    exact = in_float64(module)
    for call in range(6):
        args, from_host = inputs(call), call == 4
        eager, want = module(*args), exact(*as_type(args, torch.float64))
        with bench.case(f"call {call}{', with host tensors' * from_host}"):
            got = model(*(x.cpu() for x in args)).to(bench.place) if from_host else model(*args)
            expect_as_close_as_eager(got, eager, want)


def exported_on_device(bench: Bench) -> None:
    """Decomposing such a program leaves the operators of CUDA's own attention in it."""
    module, inputs = models.short_llama(bench.small)
    module = module.eval().requires_grad_(False).to(bench.place, torch.bfloat16)
    args = bench.placed(inputs(0))
    program = torch.export.export(module, args)
    eager, exact = module(*args), in_float64(module)(*args)
    with bench.case("as exported"):
        expect_as_close_as_eager(geartrain.load(program, device="cuda")(*args), eager, exact)
    # PyTorch 2.11 cannot save FlashAttention's operator.
    kernel = SDPBackend.MATH if bench.small else SDPBackend.CUDNN_ATTENTION
    with bench.case("decomposed"), sdpa_kernel(kernel):
        model = geartrain.load(program.run_decompositions(), device="cuda")
        expect_as_close_as_eager(model(*args), eager, exact)


def training(bench: Bench, name: str, dtype: str) -> None:
    net, inputs = {"llama": models.short_llama, "resnet": models.short_resnet}[name](bench.small)
    module = models.SquaredOutput(net)
    program = torch.export.export(copy.deepcopy(module), inputs(0))
    module, args = module.to(bench.place), bench.placed(inputs(0))

    def loss_of(module: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
        with torch.autocast(bench.place, torch.bfloat16, enabled=dtype == "bfloat16"):
            return module(*args)

    with bench.case("gradients"):
        trainer = geartrain.Trainer(program, device="cuda", config={"compute_dtype": dtype})
        _, ours = trainer.gradients(*args)
        exact = in_float64(module)
        want = torch.autograd.grad(exact(*as_type(args, torch.float64)), [*exact.parameters()])
        eager = torch.autograd.grad(loss_of(module, args), [*module.parameters()])
        got = joined(ours[key] for key, _ in module.named_parameters()).to(bench.place)
        expect_as_close_as_eager(got, joined(eager), joined(want))

    with bench.case("losses of five steps"):
        settings = {"lr": 1e-3, "eps": 1e-4}
        config = {"optimizer": {"type": "adamw", **settings}, "compute_dtype": dtype}
        trainer = geartrain.Trainer(program, device="cuda", config=config)
        optimizer = torch.optim.AdamW(module.parameters(), **settings)
        tolerance = 1e-3 if dtype == "float32" else torch.finfo(torch.bfloat16).eps
        for step in range(5):
            args = bench.placed(inputs(step))
            optimizer.zero_grad()
            loss = loss_of(module, args)
            loss.backward()
            optimizer.step()
            found, theirs = trainer.step(*args), loss.item()
            print(f"{found:.5f} (eager {theirs:.5f})", end=" ")
            assert abs(found - theirs) < tolerance * theirs

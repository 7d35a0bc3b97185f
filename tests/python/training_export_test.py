"""geartrain.export keeps what torch.export.export drops from a training step."""

import geartrain
import pytest
import torch
import transformers
from helpers import assert_same
from torch import nn
from torch.autograd import Function
from torch.export import Dim
from torch.utils.checkpoint import checkpoint
from training import assert_gradients, assert_same_bits


class Loss(nn.Module):
    def __init__(self, function, width=5):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)
        self.function = function

    def forward(self, x):
        return (self.second(self.function(self, self.first(x))).sin() * x).mean()


class Clipped(Function):
    """Its backward is not linear, and writes to the gradient."""

    @staticmethod
    def forward(context, x, limit):
        context.limit = limit
        return x

    @staticmethod
    def backward(context, gradient):
        return gradient.clamp_(-context.limit, context.limit), None


class Product(Function):
    @staticmethod
    def forward(x, weight, bias):
        y = x @ weight.round().T + bias
        return y, y.argmax(1), y.exp(), y.abs()

    @staticmethod
    def setup_context(context, inputs, results):
        context.save_for_backward(*inputs[:2], results[2])
        context.mark_non_differentiable(results[3])

    @staticmethod
    def backward(context, gradient, _of_places, of_power, _of_sizes):
        x, weight, power = context.saved_tensors
        gradient = gradient + of_power * power
        return gradient @ weight if context.needs_input_grad[0] else None, gradient.T @ x, gradient


class Twins(Function):
    @staticmethod
    def forward(_context, x):
        return x.sign(), x.sign()

    @staticmethod
    def backward(_context, first, second):
        return first - 3 * second


class Decorated(Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(context, x):
        with torch.no_grad():
            context.slope = x.cos()
        return x.round()

    @staticmethod
    @torch.autograd.function.once_differentiable
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(context, gradient):
        return gradient * context.slope


def product(module, x):
    y, places, power, sizes = Product.apply(x, module.first.weight * 4, module.first.bias)
    return y + places[:, None] + 0.1 * power + sizes


FUNCTIONS = {
    "clipped": lambda _, x: Clipped.apply(Clipped.apply(x, 0.002).tanh(), 0.01),
    "product": product,
    "decorated": lambda module, x: Decorated.apply(module.second(Decorated.apply(x * 3))) + x,
    "twins": lambda _, x: (lambda a, b: a * x + b)(*Twins.apply(x)).relu_(),
    "unused": lambda _, x: Twins.apply(x)[1],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_keeps_its_backward(name, tmp_path):
    module, x = Loss(FUNCTIONS[name]), torch.randn(6, 5)
    program = geartrain.export(module, (x,), dynamic_shapes=({0: Dim("batch", max=64)},))
    torch.export.save(program, path := tmp_path / "loss.pt2")
    for config in (
        {},
        {"shape_handling": [{"type": "BATCHSIZE", "gears": [8]}], "strict_gears": True},
    ):
        trainer = geartrain.Trainer(path, config={"poison_memory": True, **config})
        assert_gradients(module, (x,), trainer)
    assert_gradients(
        module, (x,), geartrain.Trainer(path, config={"disabled_passes": ["simplify"]})
    )
    assert_same([geartrain.load(path)(x), torch.export.load(path).module()(x)], [module(x)] * 2)
    # Without geartrain in the process, the file's operators are all known.
    assert not any("geartrain" in str(node.target) for node in program.graph.nodes)


def test_bloom_trains():
    class Bloom(nn.Module):
        def __init__(self):
            super().__init__()
            config = transformers.BloomConfig(vocab_size=30, hidden_size=16, use_cache=False)
            self.net = transformers.BloomForCausalLM(config)

        def forward(self, ids, labels):
            return self.net(ids, labels=labels).loss

    module, ids = Bloom().train(), torch.randint(30, (2, 6))
    trainer = geartrain.Trainer(geartrain.export(module, (ids, ids)))
    assert_gradients(module, (ids, ids.flip(1)), trainer)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_is_computed_again(reentrant):
    def blocks(call):
        def block(module, x):
            for _ in range(4):
                x = module.second(x).tanh()
            return x

        def function(module, x):
            for _ in range(4):
                x = call(block, module, x)
            return x

        return geartrain.Trainer(geartrain.export(Loss(function, 64), (x,)))

    x = torch.randn(512, 64)
    plain = blocks(lambda block, *args: block(*args))
    lean = blocks(lambda block, *args: checkpoint(block, *args, use_reentrant=reentrant))
    assert_same_bits(lean.gradients(x)[1], plain.gradients(x)[1])
    assert lean.memory()["arena_bytes"] < 0.7 * plain.memory()["arena_bytes"]


class Overwriting(Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return context.saved_tensors[0].mul_(gradient)


def test_what_cannot_be_kept_is_refused_by_name():
    def hooked(_, x):
        x.register_hook(torch.neg)
        return x

    on_weight, on_module = Loss(lambda _, x: x), Loss(lambda _, x: x)
    on_weight.first.bias.register_hook(torch.neg)
    on_module.second.register_full_backward_hook(lambda *_: None)
    before = Function.apply.__func__, torch.Tensor.register_hook
    for message, module in {
        "gradient hook '.*neg'": Loss(hooked),
        "weight 'first.bias'": on_weight,
        "module 'second'": on_module,
        "Overwriting changes": Loss(lambda _, x: Overwriting.apply(x)),
    }.items():
        with pytest.raises(geartrain.Error, match=message):
            geartrain.export(module, (torch.randn(3, 5),))
    assert (Function.apply.__func__, torch.Tensor.register_hook) == before


def test_a_function_that_export_cannot_reach_is_still_refused():
    early = Twins.apply

    class Early(Loss):
        def forward(self, x):
            return early(self.first(x))[0].sum()

    with pytest.raises(geartrain.Error, match="autograd.Function"):
        geartrain.Trainer(geartrain.export(Early(None), (torch.randn(3, 5),)))

"""Has AOTAutograd make forward and backward graphs of ATen operators, and runs each of them."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.nn.attention import SDPBackend, sdpa_kernel

from geartrain._error import Error
from geartrain._torch import calls, gradients, rewrites
from geartrain._torch.options import Options
from geartrain._torch.runner import Runner


def compile_graph(
    graph: torch.fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    if mode is not None:
        raise Error(f"the geartrain back end has no mode '{mode}'; give it options")
    chosen = Options.read(options or {})
    tensors = [x for x in examples if isinstance(x, torch.Tensor)]
    trains = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)

    def compiler(aten: torch.fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        context = torch._guards.TracingContext.try_get()
        freezes = chosen.freezing and not trains and context is not None
        weights = context.fw_metadata.static_input_indices if freezes else []
        rewrites.restore_public_operators(aten)
        runner = Runner(aten, chosen, weights)
        boxed: Callable[..., Any] = make_boxed_func(torch._dynamo.disable(runner.run_and_warn))
        return boxed

    table = gradients.decompositions() if trains else {}
    # The gradient of PyTorch's fused attention is an operator that only PyTorch has.
    with sdpa_kernel(SDPBackend.MATH) if trains else contextlib.nullcontext():
        return aot_autograd(fw_compiler=compiler, decompositions=table)(graph, examples)


calls.intercept(compile_graph)

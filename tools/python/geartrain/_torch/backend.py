"""Has AOTAutograd make forward and backward graphs of ATen operators, and runs each of them."""

import contextlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.nn.attention import SDPBackend, sdpa_kernel

from geartrain._error import Error
from geartrain._torch import attention, calls, dropout, gradients, rewrites
from geartrain._torch.options import Options
from geartrain._torch.overlaps import refuse_overlap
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
    written = _written_inputs(graph)
    traces: list[Any] = []

    def compiler(aten: torch.fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        context = torch._guards.TracingContext.try_get()
        if context is not None:
            traces.append(context.fw_metadata)
        freezes = chosen.freezing and not trains and context is not None
        weights = context.fw_metadata.static_input_indices if freezes else []
        if weights:
            # What the graph itself changes would have it compiled again in every call.
            tokens = len(context.fw_metadata.tokens)
            weights = set(weights) - {tokens + i for i in _changed(context.fw_metadata)}
        attention.replace_kernels(aten)
        rewrites.restore_public_operators(aten)
        dropout.separate_masks(aten)
        runner = Runner(aten, chosen, weights)
        boxed: Callable[..., Any] = make_boxed_func(torch._dynamo.disable(runner.run_and_warn))
        return boxed

    table = gradients.decompositions() if trains else rewrites.losses()
    # A GPU needs fused attention for its tensor cores. Gears cannot pad its gradient.
    fuses = not trains or (_uses_cuda(graph) and chosen.rules is None)
    kernels = contextlib.nullcontext() if fuses else sdpa_kernel(SDPBackend.MATH)
    trace = aot_autograd(
        fw_compiler=compiler, decompositions=table, partition_fn=attention.partition
    )
    # By default the backward pass is traced under the caller's autocast, float32 regions included.
    with kernels, torch._functorch.config.patch(backward_pass_autocast="off"):
        compiled = trace(graph, examples)
    return (
        _with_overlap_check(compiled, graph, len(examples), written, traces[0])
        if traces
        else compiled
    )


def _uses_cuda(graph: torch.fx.GraphModule) -> bool:
    values = (node.meta.get("example_value") for node in graph.graph.nodes)
    return any(isinstance(x, torch.Tensor) and x.is_cuda for x in values)


def _changed(trace: Any) -> set[int]:
    return {place for place, info in enumerate(trace.input_info) if info.mutates_data}


def _written_inputs(graph: torch.fx.GraphModule) -> set[int]:
    """Those whose storage Dynamo saw a write to, through whichever view."""
    values = [node.meta.get("example_value") for node in graph.graph.find_nodes(op="placeholder")]
    return {
        place
        for place, x in enumerate(values)
        if isinstance(x, torch.Tensor) and (x.is_inference() or x._version > 0)
    }


def _with_overlap_check(
    compiled: Callable[..., Any],
    graph: torch.fx.GraphModule,
    count: int,
    written: set[int],
    trace: Any,
) -> Callable[..., Any]:
    changed = _changed(trace)
    if not changed:
        return compiled
    # AOTAutograd takes the tensors that the graph holds as its first inputs.
    held = [
        x
        for named in (graph.named_parameters, graph.named_buffers)
        for _, x in named(remove_duplicate=False)
    ]
    if len(trace.input_info) != len(held) + count:
        # It has merged inputs that share a storage, at offsets which no guard checks later.
        warnings.warn(
            "geartrain leaves to PyTorch: a graph that changes one of several views of a tensor",
            stacklevel=1,
        )
        compiled, changed = graph.forward, {len(held) + place for place in written}

    def run(*args: Any) -> Any:
        refuse_overlap([*held, *args], changed)
        return compiled(*args)

    return run


calls.intercept(compile_graph)

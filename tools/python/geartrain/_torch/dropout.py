"""Splits dropout on the CPU into the drawing of its mask, and plain arithmetic.

The mask comes from PyTorch's generator, as in eager mode. It needs only sizes, so it can be drawn
ahead of the nodes around it, which then stay in one segment.
"""

from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

aten = torch.ops.aten


def is_draw(node: Node) -> bool:
    return "draws_mask" in node.meta


def separate_masks(module: GraphModule) -> None:
    graph = module.graph
    known = _origins(graph)
    for node in graph.find_nodes(op="call_function", target=aten.native_dropout.default):
        x, share, trains = node.args
        mask = node.meta["val"][1]
        symbols = list(free_symbols(mask.shape))
        is_plain = mask.is_cpu and trains is not False and isinstance(share, float) and share < 1
        if not is_plain or any(symbol not in known for symbol in symbols):
            continue
        draw = _drawer(mask, 1 - share, {symbol: known[symbol][1] for symbol in symbols})
        with graph.inserting_before(node):
            drawn = graph.call_function(draw, tuple(known[symbol][0] for symbol in symbols))
            kept = graph.call_function(aten.mul.Tensor, (x, drawn))
            scaled = graph.call_function(aten.mul.Tensor, (kept, 1 / (1 - share)))
        drawn.meta = {"val": mask, "draws_mask": True}
        kept.meta["val"] = scaled.meta["val"] = node.meta["val"][0]
        for pick in list(node.users):
            pick.replace_all_uses_with((scaled, drawn)[pick.args[1]])
            graph.erase_node(pick)
        graph.erase_node(node)
    module.recompile()


def _origins(graph: Graph) -> dict[Any, tuple[Node, int | None]]:
    """For each symbol, an input and its axis of that size. None stands for the input itself."""
    found: dict[Any, tuple[Node, int | None]] = {}
    for node in graph.find_nodes(op="placeholder"):
        value = node.meta.get("val")
        sizes = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
        for axis, size in sizes:
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                found.setdefault(size.node.expr, (node, axis))
    return found


def _size_at(value: Any, axis: int | None) -> int:
    return int(value if axis is None else value.shape[axis])


def _drawer(mask: torch.Tensor, chance: float, axes: dict[Any, int | None]) -> Any:
    sizes, order = mask.shape, mask.dim_order()

    def draw_mask(*inputs: Any) -> torch.Tensor:
        values = dict(zip(axes, map(_size_at, inputs, axes.values()), strict=True))
        shape = [n if isinstance(n, int) else int(n.node.expr.subs(values)) for n in sizes]
        return torch.empty_permuted(shape, order, dtype=torch.bool, device="cpu").bernoulli_(chance)

    return draw_mask

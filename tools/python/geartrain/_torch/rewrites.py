"""Puts back the operators that export would have recorded, where tracing has lowered them."""

from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.fx import GraphModule


def losses() -> dict[Any, Any]:
    """Decompositions of the forms that also return what their gradient needs."""
    aten = torch.ops.aten
    return dict(get_decompositions([aten.nll_loss_forward, aten.nll_loss2d_forward]))


def restore_public_operators(module: GraphModule) -> None:
    for node in module.graph.nodes:
        if node.target is torch.ops.prims.convert_element_type.default:
            node.target = torch.ops.aten._to_copy.default
            node.args, node.kwargs = node.args[:1], {"dtype": node.args[1]}
    module.recompile()

"""Puts back the operators that export would have recorded, where tracing has lowered them."""

import operator

import torch
from torch.fx import GraphModule, Node

aten = torch.ops.aten


def restore_public_operators(module: GraphModule) -> None:
    for node in list(module.graph.nodes):
        if node.target is torch.ops.prims.convert_element_type.default:
            node.target = aten._to_copy.default
            node.args, node.kwargs = node.args[:1], {"dtype": node.args[1]}
        elif node.target is aten._scaled_dot_product_flash_attention_for_cpu.default:
            _restore_attention(node)
    module.recompile()


def _restore_attention(node: Node) -> None:
    names = [argument.name for argument in node.target._schema.arguments]
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    users = [user for user in node.users if user.users]
    if any(user.target is not operator.getitem or user.args[1] != 0 for user in users):
        return
    query, key, value = (given.pop(name) for name in names[:3])
    # The public operator refuses this pair.
    if given.get("is_causal") and given.get("attn_mask") is not None:
        return
    node.target, node.args = aten.scaled_dot_product_attention.default, (query, key, value)
    node.kwargs, node.meta["val"] = given | {"enable_gqa": True}, node.meta["val"][0]
    for user in list(node.users):
        user.replace_all_uses_with(node)
        node.graph.erase_node(user)

"""Refuses gradient hooks, of which an exported program keeps no trace."""

from typing import Any

from geartrain._error import Error

ADVICE = "which export drops; remove it, or write it as a torch.autograd.Function"


def refuse_weight_hooks(module_or_program: Any) -> None:
    for name, weight in module_or_program.named_parameters():
        if weight.requires_grad and (weight._backward_hooks or weight._post_accumulate_grad_hooks):
            raise Error(f"weight '{name}' has a gradient hook, {ADVICE}")

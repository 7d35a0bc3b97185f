"""torch.export.export, with what it would drop from a training step kept or refused."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NoReturn
from unittest import mock

import torch
import torch.utils.checkpoint
from torch.utils._pytree import tree_map_only

from geartrain._error import Error
from geartrain._hooks import ADVICE, refuse_weight_hooks
from geartrain._torch.functions import apply_keeping_backward
from geartrain._torch.marks import marked


def _refuse_hooks(module: Any) -> None:
    refuse_weight_hooks(module)
    for name, part in module.named_modules():
        if part._backward_hooks or part._backward_pre_hooks:
            raise Error(f"module '{name or type(part).__name__}' has a backward hook, {ADVICE}")


def _refuse_tensor_hook(_tensor: Any, hook: Any) -> NoReturn:
    name = getattr(hook, "__qualname__", type(hook).__name__)
    raise Error(f"forward gives a tensor the gradient hook '{name}', {ADVICE}")


def _apart(examples: Any) -> Any:
    """Export takes two inputs with one example tensor for the same input."""
    seen: set[int] = set()

    def own(tensor: Any) -> Any:
        repeats = id(tensor) in seen
        seen.add(id(tensor))
        return tensor.detach().clone().requires_grad_(tensor.requires_grad) if repeats else tensor

    return tree_map_only(torch.Tensor, own, examples)


@contextlib.contextmanager
def _checkpoints_as_annotations() -> Iterator[None]:
    numbers = itertools.count()

    def around(*_args: Any, **_kwargs: Any) -> Iterator[None]:
        with marked("checkpoint", str(next(numbers))):
            yield

    def reentrant(function: Any, _keeps_random_state: bool, *args: Any) -> Any:
        with contextlib.contextmanager(around)():
            return function(*args)

    checkpoint = torch.utils.checkpoint
    with (
        mock.patch.object(checkpoint, "_checkpoint_without_reentrant_generator", around),
        mock.patch.object(checkpoint.CheckpointFunction, "apply", reentrant),
    ):
        yield


def export(module: Any, args: tuple[Any, ...], kwargs: Any, dynamic_shapes: Any) -> Any:
    if not isinstance(module, torch.nn.Module):
        raise Error(f"cannot export a {type(module).__name__}: give a torch.nn.Module")
    _refuse_hooks(module)
    args, kwargs = _apart((args, kwargs))
    with (
        torch.enable_grad(),
        _checkpoints_as_annotations(),
        mock.patch.object(torch.autograd.Function, "apply", classmethod(apply_keeping_backward)),
        mock.patch.object(torch.Tensor, "register_hook", _refuse_tensor_hook),
    ):
        return torch.export.export(
            module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False
        )

"""Keeps the backward of a torch.autograd.Function in an export, with ordinary operators.

`backward` is traced right after `forward`, on a `zeros_like` of each result. One `_foreach_mul` by
1 then takes pairs: each result with those zeros, and each argument with its gradient. PyTorch runs
all this without effect. Annotations on the nodes tell the front end what they stand for.
"""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from geartrain._error import Error
from geartrain._torch.marks import marked

plain_apply = vars(torch.autograd.Function)["apply"].__func__


def _is_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _needs_gradient(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


class _Context(torch.autograd.function.FunctionCtx):
    """The real one gives no saved tensors until the backward pass."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.needs_input_grad = tuple(map(_needs_gradient, args))
        self.to_save: tuple[Any, ...] = ()
        self.dirty_tensors: tuple[Any, ...] = ()
        self.non_differentiable: tuple[Any, ...] = ()

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self.to_save


def _forward(function: Any, context: _Context, args: tuple[Any, ...]) -> Any:
    if function.setup_context is torch.autograd.Function.setup_context:
        return function.forward(context, *args)
    bound = inspect.signature(function.forward).bind(*args)
    bound.apply_defaults()
    returned = function.forward(*args)
    function.setup_context(context, bound.args, returned)
    return returned


def _backward(function: Any, context: _Context, incoming: list[Any], kept: list[Any]) -> Any:
    tensors = [value for value in (*kept, *context.to_save) if isinstance(value, torch.Tensor)]
    versions = [tensor._version for tensor in tensors]
    # It may write to what it is given.
    given = [None if gradient is None else gradient.clone() for gradient in incoming]
    has_vjp = function.vjp is not torch.autograd.Function.vjp
    gradients = (function.vjp if has_vjp else function.backward)(context, *given)
    if context.dirty_tensors or versions != [tensor._version for tensor in tensors]:
        raise Error(f"{function.__name__} changes an argument or a saved tensor in place")
    return gradients if isinstance(gradients, tuple) else (gradients,)


def _trace(function: Any, args: tuple[Any, ...]) -> tuple[Any, list[int], list[Any]]:
    """Gives the results, the places of those that have a gradient, and the flattened pairs."""
    context = _Context(args)
    returned = _forward(function, context, args)
    results = list(returned) if isinstance(returned, tuple) else [returned]
    if any(isinstance(x, torch.Tensor) and x.is_complex() for x in (*args, *results)):
        raise Error(f"{function.__name__} takes or gives complex tensors, which is not supported")
    constant = set(map(id, context.non_differentiable))
    places = [i for i, y in enumerate(results) if _is_float(y) and id(y) not in constant]
    incoming = []
    for place, result in enumerate(results):
        with marked("function", "gradient" if place in places else "inside"):
            incoming.append(torch.zeros_like(result) if isinstance(result, torch.Tensor) else None)
    gradients = _backward(function, context, incoming, [*args, *results])
    if len(gradients) < len(args):
        raise Error(f"{function.__name__}.backward gives fewer gradients than there are arguments")
    pairs = [(results[place], incoming[place]) for place in places]
    pairs += [
        (x, g)
        for x, g in zip(args, gradients, strict=False)
        if _needs_gradient(x) and g is not None
    ]
    results = [y.detach() if id(y) in constant else y for y in results]
    flat = [value for pair in pairs for value in pair]
    return tuple(results) if isinstance(returned, tuple) else results[0], places, flat


@contextlib.contextmanager
def _without_gradients() -> Iterator[None]:
    """One region. Export fails on the empty ones that a further `no_grad` within it would make."""
    original = torch._C._set_grad_enabled

    def set_if_changed(enabled: bool) -> None:
        if enabled != torch.is_grad_enabled():
            with mock.patch.object(torch._C, "_set_grad_enabled", original):
                original(enabled)

    with torch.no_grad(), mock.patch.object(torch._C, "_set_grad_enabled", set_if_changed):
        yield


class _Attach(torch.autograd.Function):
    """As a Function, it makes each result require a gradient if any argument does."""

    @staticmethod
    def forward(_context: Any, count: int, *flat: Any) -> Any:
        with marked("function", f"results {count}"):
            return tuple(torch._foreach_mul(flat, 1)[: 2 * count : 2])


def apply_keeping_backward(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Takes the place of `Function.apply`."""
    if kwargs or not torch.is_grad_enabled() or not any(map(_needs_gradient, args)):
        return plain_apply(function, *args, **kwargs)
    # Export does not see a Function turn gradients off. The end of a `no_grad` within it would then
    # leave them off for the rest of the model.
    with marked("function", "inside"), _without_gradients():
        returned, places, flat = _trace(function, args)
    if not places:
        return returned
    attached = dict(zip(places, plain_apply(_Attach, len(places), *flat), strict=True))
    if not isinstance(returned, tuple):
        return attached[0]
    return tuple(attached.get(place, result) for place, result in enumerate(returned))

"""Keeps the backward of a torch.autograd.Function in an export, with ordinary operators.

`backward` is traced right after `forward`, on a `zeros_like` of each result. One `_foreach_mul` by
1 then takes pairs: each result with those zeros, and each argument with its gradient. PyTorch runs
all this without effect. Annotations on the nodes tell the front end what they stand for.
"""

import inspect
from typing import Any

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


def _trace(function: Any, context: _Context, args: tuple[Any, ...]) -> tuple[Any, list[Any]]:
    """Gives what `forward` returned, and its results that have no gradient."""
    with marked("function", "inside"):
        returned = _forward(function, context, args)
    results = list(returned) if isinstance(returned, tuple) else [returned]
    if any(isinstance(x, torch.Tensor) and x.is_complex() for x in (*args, *results)):
        raise Error(f"{function.__name__} takes or gives complex tensors, which is not supported")
    constant = [y for y in results if any(y is other for other in context.non_differentiable)]
    places = [
        i for i, y in enumerate(results) if _is_float(y) and all(y is not c for c in constant)
    ]
    incoming = []
    for place, result in enumerate(results):
        with marked("function", "gradient" if place in places else "inside"):
            incoming.append(torch.zeros_like(result) if isinstance(result, torch.Tensor) else None)
    with marked("function", "inside"):
        gradients = _backward(function, context, incoming, [*args, *results])
        for place, result in enumerate(results):
            if _is_float(result) and place not in places:
                results[place] = result.detach()
    if len(gradients) < len(args):
        raise Error(f"{function.__name__}.backward gives fewer gradients than there are arguments")
    pairs = [(results[place], incoming[place]) for place in places]
    pairs += [
        (x, g)
        for x, g in zip(args, gradients, strict=False)
        if _needs_gradient(x) and g is not None
    ]
    if places:
        with marked("function", f"results {len(places)}"):
            attached = torch._foreach_mul([value for pair in pairs for value in pair], 1)
        for number, place in enumerate(places):
            results[place] = attached[2 * number]
    cut_off = [y for i, y in enumerate(results) if _is_float(y) and i not in places]
    return tuple(results) if isinstance(returned, tuple) else results[0], cut_off


class _Traced(torch.autograd.Function):
    """Turns gradients off within, and makes the results require one."""

    @staticmethod
    def forward(real: Any, function: Any, *args: Any) -> Any:
        results, cut_off = _trace(function, _Context(args), args)
        real.mark_non_differentiable(*cut_off)
        return results


def apply_keeping_backward(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Takes the place of `Function.apply`."""
    if kwargs or not torch.is_grad_enabled() or not any(map(_needs_gradient, args)):
        return plain_apply(function, *args, **kwargs)
    return plain_apply(_Traced, function, *args)

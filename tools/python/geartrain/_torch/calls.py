"""Gears and torch_npu's hooks refer to the user's own arguments, which a back end never sees.

So this wraps what torch.compile returns, and only where those options are given to our back end.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from geartrain._gears import Gears, flatten
from geartrain._torch.options import Options

Function = Callable[..., Any]


def intercept(our_backend: Function) -> None:
    optimize = torch._dynamo.optimize

    @functools.wraps(optimize)
    def optimize_with_gears(*args: Any, **kwargs: Any) -> Any:
        decorator, backend = optimize(*args, **kwargs), kwargs.get("backend")
        if backend is None or getattr(backend, "compiler_fn", None) is not our_backend:
            return decorator
        options = Options.read(backend.kwargs.get("options") or {})
        return decorator if options.rules is None else lambda f: _geared(decorator(f), options)

    torch._dynamo.optimize = optimize_with_gears


def _geared(compiled: Any, options: Options) -> Any:
    gears = Gears(options.rules or [])
    is_module = isinstance(compiled, torch.nn.Module)
    inner = compiled.forward if is_module else compiled

    def call(*args: Any, **kwargs: Any) -> Any:
        if options.hooks:
            return _call_with_hooks(inner, gears, options.hooks, args, kwargs)
        _mark_dynamic(flatten((args, kwargs))[0], options.rules or [])
        return inner(*args, **kwargs)

    if not is_module:
        return functools.wraps(compiled, updated=())(call)
    compiled.forward = call
    return compiled


def _mark_dynamic(tensors: list[Any], rules: list[dict[str, Any]]) -> None:
    for rule in rules:
        axes = rule.get("dimensions", int(rule["type"] == "SEQLEN"))
        axes = [axes] if isinstance(axes, int) else list(axes)
        for place, index in enumerate(rule.get("indices") or range(len(tensors))):
            axis = axes[min(place, len(axes) - 1)]
            if index < len(tensors) and axis < tensors[index].ndim:
                torch._dynamo.maybe_mark_dynamic(tensors[index], axis)


def _call_with_hooks(
    function: Function, gears: Gears, hooks: dict[str, Function], args: Any, kwargs: Any
) -> Any:
    tensors, rebuild = flatten((args, kwargs))
    if "trans_pre_fn" in hooks:
        tensors = list(hooks["trans_pre_fn"](*args, **kwargs))
    groups = gears.transform(*tensors)
    padded = [list(group.args) for group in groups]
    if "trans_post_fn" in hooks:
        arguments = list(zip(*hooks["trans_post_fn"](padded), strict=True))
    else:
        arguments = [rebuild(iter(group)) for group in padded]
    results = [function(*positional, **named) for positional, named in arguments]
    parts = (
        hooks["re_pre_fn"](results) if "re_pre_fn" in hooks else [flatten(r)[0] for r in results]
    )
    joined = groups.recover([list(part) for part in parts])
    return (
        hooks["re_post_fn"](joined)
        if "re_post_fn" in hooks
        else flatten(results[-1])[1](iter(joined))
    )

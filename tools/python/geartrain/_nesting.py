"""Maps between a call's nested arguments and results and the model's flat lists of tensors.

The trees are those under "call" in the model's signature, which docs/c-api.md describes.
"""

import collections
import functools
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from geartrain import _tensors
from geartrain._error import Error

Tree = Mapping[str, Any]

# Types that are made here, with or without PyTorch. Its own loader for a defaultdict would import
# whichever module the file names.
_STANDARD_PREFIXES = ("builtins.", "collections.")


def bind(call: Tree, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[tuple[Tree, Any]]:
    """Pairs each tensor or scalar leaf of the call's trees with what the caller gave for it."""
    trees, known = call["args"], call.get("arg_names") or []
    names = [known[i] if i < len(known) else f"argument {i}" for i in range(len(trees))]
    parameters = {**dict(zip(names, trees, strict=True)), **call["kwargs"]}
    given = dict(zip(names, args, strict=False))

    problems = [f"'{name}' is given twice" for name in kwargs if name in given]
    given.update(kwargs)
    if len(args) > len(names):
        problems.append(f"too many positional arguments ({len(args)})")
    problems += [f"'{name}' is missing" for name in parameters if name not in given]
    problems += [f"'{name}' is not an argument" for name in given if name not in parameters]
    if problems:
        expected = ", ".join([*names, *(["*", *call["kwargs"]] if call["kwargs"] else [])])
        hint = ""
        if len(args) == 1 and not kwargs and isinstance(args[0], (tuple, list, Mapping)):
            stars = "**" if isinstance(args[0], Mapping) else "*"
            hint = f". To pass a batch's items, write {stars}batch"
        raise Error(f"{'; '.join(problems)}. The model takes ({expected}){hint}")
    for name, tree in parameters.items():
        yield from _leaves(tree, given[name], name)


def _leaves(tree: Tree, value: Any, path: str) -> Iterator[tuple[Tree, Any]]:
    if "tensor" in tree or "scalar" in tree:
        yield tree, value
    elif "value" in tree:
        fixed = _constant(tree["value"])
        if not _same_constant(value, fixed):
            raise Error(f"{path} was fixed to {fixed!r} at export, and cannot be {value!r}")
    else:
        parts = zip(_children(tree).items(), _parts(tree, value, path), strict=True)
        for (key, child), part in parts:
            yield from _leaves(child, part, f"{path}[{key!r}]")


def _children(tree: Tree) -> dict[Any, Tree]:
    if "dict" in tree:
        return dict(tree["dict"])
    return dict(enumerate(tree["list"] if "list" in tree else tree["tuple"]))


def _parts(tree: Tree, value: Any, path: str) -> Sequence[Any]:
    """What `value` holds, in the order of the tree's children."""
    keys = list(_children(tree))
    registered = _registered_type(tree)
    if registered is not None and isinstance(value, registered):
        parts, context = _pytree().SUPPORTED_NODES[registered].flatten_fn(value)
        if len(parts) != len(keys) or context != _context(tree, registered):
            raise Error(f"{path} does not have the fields that it had at export")
        return list(parts)
    if "dict" in tree:
        if not isinstance(value, Mapping) or value.keys() != set(keys):
            raise Error(f"{path} must be a dict with the keys {keys}")
        return [value[key] for key in keys]
    if not isinstance(value, (list, tuple, collections.deque)) or len(value) != len(keys):
        raise Error(f"{path} must be a list or tuple of {len(keys)}")
    if "fields" in tree and hasattr(value, "_fields") and list(value._fields) != tree["fields"]:
        raise Error(f"{path} must have the fields {tree['fields']}")
    return value


def _constant(value: Any) -> Any:
    return float(value["float"]) if isinstance(value, dict) else value


def _same_constant(value: object, fixed: object) -> bool:
    """The type counts too, because 2 and 2.0 promote differently."""
    if isinstance(fixed, float):
        return isinstance(value, float) and value.hex() == fixed.hex()
    same_type = isinstance(value, type(fixed)) and isinstance(value, bool) == isinstance(
        fixed, bool
    )
    return same_type and value == fixed


def rebuild(tree: Tree, outputs: Sequence[Any]) -> Any:
    """The outputs, nested as the module's own result."""
    if "tensor" in tree:
        output = outputs[tree["tensor"]]
        return _tensors.as_complex(output) if tree.get("complex") else output
    if "scalar" in tree:
        return outputs[tree["scalar"]].item()
    if "value" in tree:
        return _constant(tree["value"])
    parts = {key: rebuild(child, outputs) for key, child in _children(tree).items()}
    registered = _registered_type(tree)
    if registered is not None:
        unflatten = _pytree().SUPPORTED_NODES[registered].unflatten_fn
        return unflatten(list(parts.values()), _context(tree, registered))
    if "dict" in tree:
        ordered = tree.get("type") == "collections.OrderedDict"
        return collections.OrderedDict(parts) if ordered else parts
    if "fields" in tree:
        return _namedtuple_type(tree)(*parts.values())
    return list(parts.values()) if "list" in tree else tuple(parts.values())


def _pytree() -> Any:
    return sys.modules.get("torch.utils._pytree")


def _type_named(name: object) -> Any:
    """The class that this process has registered with PyTorch under a serialized name, if any."""
    return _pytree() and _pytree().SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name)


def _registered_type(tree: Tree) -> Any:
    name = tree.get("type")
    return None if name is None or name.startswith(_STANDARD_PREFIXES) else _type_named(name)


def _context(tree: Tree, registered: type) -> Any:
    parse = _pytree().SUPPORTED_SERIALIZED_TYPES[registered].from_dumpable_context or json.loads
    return parse(tree["context"])


def _namedtuple_type(tree: Tree) -> Any:
    name, fields = str(tree.get("context", "")), tuple(tree["fields"])
    registered = _type_named(name)
    if getattr(registered, "_fields", None) == fields:
        return registered
    short_name = name.rpartition(".")[2]
    return _new_namedtuple_type(short_name if short_name.isidentifier() else "Result", fields)


@functools.cache
def _new_namedtuple_type(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True)

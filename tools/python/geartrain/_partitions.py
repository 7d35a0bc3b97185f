"""Source partitions: the file's nodes that came from one call of a module or function."""

import dataclasses
import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from geartrain import _native
from geartrain._arguments import encode
from geartrain._error import Error


class SourceNode(NamedTuple):
    """A node of the file, as a filter sees it."""

    name: str
    target: str
    module: str
    line: str


@dataclasses.dataclass(frozen=True)
class Partition:
    """Each list holds the file's names for nodes, in graph order.

    Attributes:
        source: what was asked for.
        nodes: the members.
        input_nodes: what they read from outside, besides weights.
        output_nodes: the members that are used outside.
        params: the weights and buffers that they read.
    """

    source: Any
    nodes: list[str]
    input_nodes: list[str]
    output_nodes: list[str]
    params: list[str]

    def feeds(self, other: "Partition") -> bool:
        """Whether a member of `other` directly uses a member of this one."""
        return not set(self.output_nodes).isdisjoint(other.input_nodes)


def find(
    model: _native.Model,
    wanted: Iterable[Any],
    filter_fn: Callable[[SourceNode], object] | None,
    enclosing: bool,
) -> dict[Any, list[Partition]]:
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        raise Error(f"the wanted sources must be a list, not {wanted!r}")
    names = [(source, _name_of(source)) for source in wanted]
    encoded = tuple(encode(name, "a source") for _, name in names)
    report = json.loads(model.partitions(encoded, bool(enclosing)))
    nodes = {node["name"]: SourceNode(**node) for node in report["nodes"]}
    return {
        source: [
            Partition(source, **found)
            for found in report["partitions"][name]
            if filter_fn is None or all(filter_fn(nodes[member]) for member in found["nodes"])
        ]
        for source, name in names
        if name in report["partitions"]
    }


def _name_of(source: Any) -> str:
    """The name that PyTorch saves a class or function under."""
    if isinstance(source, str):
        return source
    if not callable(source) or not hasattr(source, "__name__"):
        raise Error(f"a source must be a name, a class or a function, not {source!r}")
    name = source.__qualname__ if isinstance(source, type) else source.__name__
    return f"{getattr(source, '__module__', '')}.{name}"

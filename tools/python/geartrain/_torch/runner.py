"""Runs a graph of ATen operators in geartrain, and in PyTorch the ones that geartrain refuses."""

import operator
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from geartrain._torch import attention, dropout
from geartrain._torch.lock import LOCK
from geartrain._torch.options import Options
from geartrain._torch.places import devices_of
from geartrain._torch.segment import CannotFreeze, Refusal, Segment


class Runner:
    """Cuts the graph into segments, and cuts again around the operators that are refused."""

    def __init__(self, module: GraphModule, options: Options, weights: Iterable[int] = ()) -> None:
        self._module, self._options = module, options
        inputs = module.graph.find_nodes(op="placeholder")
        self._weights = {inputs[index] for index in weights}
        self._outside = set(filter(_is_only_in_torch, module.graph.nodes))
        self._lacking = set(map(_name, self._outside))
        self._gpus = {d for node in self._outside for d in devices_of(node) if d.type == "cuda"}
        # What goes from one device to another is PyTorch's job, and no lack.
        self._outside.update(node for node in module.graph.nodes if _is_transfer(node))
        self._draws = set(filter(dropout.is_draw, module.graph.nodes))
        self._reason = ""
        self._warned: set[str] = set()
        self._run = self._cut()

    def run_and_warn(self, *args: Any) -> Any:
        # A graph that is cut again runs again, and must draw the same numbers.
        may_draw = self._lacking or self._draws
        states = [(each, each.get_state()) for each in self._generators()] if may_draw else []
        while True:
            try:
                # The graph has its casts already, and a backward pass may be called under autocast.
                with torch._C._DisableAutocast():
                    results = self._run(*args)
                break
            except Refusal as refusal:
                self._learn(refusal)
            except CannotFreeze as failure:
                self._thaw(failure.weights)
            for generator, state in states:
                generator.set_state(state)
        if unsaid := self._lacking - self._warned:
            self._warned |= unsaid
            names = ", ".join(sorted(unsaid))
            warnings.warn(f"geartrain leaves to PyTorch: {names}{self._reason}", stacklevel=1)
        return results

    def _generators(self) -> list[torch.Generator]:
        # A capture forbids a look at a GPU's generator.
        gpus = () if self._gpus and torch.cuda.is_current_stream_capturing() else self._gpus
        return [torch.default_generator, *(torch.cuda.default_generators[d.index] for d in gpus)]

    def _thaw(self, weights: Iterable[Node]) -> None:
        with LOCK:
            self._weights = self._weights.difference(weights)
            self._run = self._cut()
        warnings.warn(
            "geartrain does not freeze weights in shared, mapped or NumPy's memory, whose changes "
            "it cannot see; copy.deepcopy(module) gives them memory of their own",
            stacklevel=1,
        )

    def _learn(self, refusal: Refusal) -> None:
        text = str(refusal)
        operators = set(re.findall(r"\w+\.\w+\.\w+", text))
        inputs = set(re.findall(r"input (\w+):", text))
        blamed = [
            node
            for node in refusal.nodes
            if _name(node) in operators or any(x.name in inputs for x in node.all_input_nodes)
        ]
        with LOCK:
            if not blamed:
                blamed, self._reason = list(refusal.nodes), f" ({' '.join(text.split())[:300]})"
            self._outside.update(blamed)
            self._lacking.update(map(_name, blamed))
            self._run = self._cut()

    def _cut(self) -> Callable[..., Any]:
        outer = Graph()
        copies: dict[Node, Node] = {}
        pending: list[Node] = []
        devices: set[torch.device] = set()
        for node in self._module.graph.nodes:
            if node.op == "call_function" and not self._stays_outside(node):
                devices |= devices_of(node)
                if len(devices) > 1:
                    self._add_segment(pending, outer, copies)
                    pending, devices = [], devices_of(node)
                pending.append(node)
                continue
            if node.op != "get_attr" and node not in self._draws:
                self._add_segment(pending, outer, copies)
                pending, devices = [], set()
            copies[node] = outer.node_copy(node, copies.__getitem__)
        forward: Callable[..., Any] = GraphModule(self._module, outer).forward
        return forward

    def _stays_outside(self, node: Node) -> bool:
        picks = node.target is operator.getitem
        is_left = node in self._outside or node in self._draws
        return is_left or (picks and self._stays_outside(node.args[0]))

    def _add_segment(self, nodes: Sequence[Node], outer: Graph, copies: dict[Node, Node]) -> None:
        inside = set(nodes)
        # Views and sizes cost nothing in PyTorch, where they also keep their strides and aliases.
        leaving = {node for node in nodes if _is_check(node) or not inside.issuperset(node.users)}
        for node in reversed(nodes):
            if node in leaving and _is_free(node):
                leaving |= inside.intersection(node.all_input_nodes)
        results = [node for node in nodes if node in leaving and not _is_free(node)]
        used = set(results)
        for node in reversed(nodes):
            if node in used:
                used |= inside.intersection(node.all_input_nodes)
        # What needs nothing of the segment comes first, since the segment may rely on such a check.
        free = [node for node in nodes if node in leaving and _is_free(node)]
        for node in free:
            if all(x in copies for x in node.all_input_nodes):
                copies[node] = outer.node_copy(node, copies.__getitem__)
        if used:
            segment = Segment(
                [n for n in nodes if n in used], results, self._weights, self._options
            )

            def run_segment(*args: Any) -> Any:
                return segment.run(args)

            call = outer.call_function(run_segment, tuple(copies[node] for node in segment.inputs))
            for index, node in enumerate(results):
                copies[node] = outer.call_function(operator.getitem, (call, index))
        for node in free:
            if node not in copies:
                copies[node] = outer.node_copy(node, copies.__getitem__)


def _name(node: Node) -> str:
    return str(node.target)


def _is_check(node: Node) -> bool:
    """An operator that gives nothing is there for the error that it may raise."""
    if node.target is torch.ops.aten._assert_tensor_metadata.default:
        return False  # Dynamo's guards see to it.
    return isinstance(node.target, torch._ops.OpOverload) and not node.target._schema.returns


def _is_free(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_free(node.args[0]) or node.meta.get("val") is None
    is_number = isinstance(
        node.meta.get("val"), (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
    )
    return is_number or _is_check(node) or bool(getattr(node.target, "is_view", False))


def _is_transfer(node: Node) -> bool:
    return node.op == "call_function" and len(devices_of(node)) > 1


def _is_only_in_torch(node: Node) -> bool:
    """Random numbers must come from PyTorch's generator, and effects must happen as written.

    Complex tensors and sizes from data stay there too, since their layouts could not be kept.
    """
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return True
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    if node.target in attention.KERNELS:
        return attention.needs_torch(node)
    tags = {
        torch.Tag.nondeterministic_seeded,
        torch.Tag.data_dependent_output,
        torch.Tag.dynamic_output_shape,
    }
    values = [n.meta.get("val") for n in (node, *node.all_input_nodes)]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if any(tensor.is_complex() for tensor in tensors):
        return True
    indexes = node.target is torch.ops.aten.index.Tensor and not any(
        tensor.dtype in (torch.bool, torch.uint8) for tensor in tensors[2:]
    )
    return node.target._schema.is_mutable or (not indexes and not tags.isdisjoint(node.target.tags))

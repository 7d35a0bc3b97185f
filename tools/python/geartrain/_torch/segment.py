"""Some nodes of a graph, which are exported and loaded when they are first called."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from geartrain._error import Error
from geartrain._load import load
from geartrain._model import Model
from geartrain._torch.fingerprints import fingerprint
from geartrain._torch.options import Options
from geartrain._torch.places import devices_of

_PERMUTE = torch.ops.aten.permute.default


class Refusal(Exception):
    def __init__(self, cause: Exception, nodes: Sequence[Node]) -> None:
        super().__init__(str(cause) or type(cause).__name__)
        self.nodes = nodes


class CannotFreeze(Exception):
    def __init__(self, weights: Sequence[Node]) -> None:
        super().__init__()
        self.weights = weights


class Segment:
    """Attributes:
    inputs: the nodes whose values `run` takes.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        results: Sequence[Node],
        weights: Collection[Node],
        options: Options,
    ) -> None:
        self._nodes, self._results, self._options = nodes, results, options
        inside = set(nodes)
        outside = dict.fromkeys(
            x for node in nodes for x in node.all_input_nodes if x not in inside
        )
        self._frozen = [node for node in outside if node in weights]
        self._tensors = [
            n
            for n in outside
            if n not in weights and isinstance(n.meta.get("val", Tensor()), Tensor)
        ]
        self._axes = {
            str(size): (node, axis)
            for node in self._tensors
            for axis, size in enumerate(_shape(node))
            if isinstance(size, torch.SymInt)
        }
        numbers = [node for node in outside if node not in weights and node not in self._tensors]
        self._sizes = [node for node in numbers if str(node.meta["val"]) in self._axes]
        # Export takes no other dynamic number, so each value of these gets a model of its own.
        self._numbers = [node for node in numbers if node not in self._sizes]
        self.inputs = [*self._tensors, *self._numbers, *self._frozen]
        # Results are packed, so each is computed in the order of its strides and then viewed back.
        self._orders = [list(node.meta["val"].dim_order()) for node in results]
        self._inverses = list(map(_inverse, self._orders))
        # Inputs are given in that order too, which saves a copy of each transposed weight. The
        # rules of gears count their own axes.
        self._input_orders = [
            None if options.rules is not None and _is_dynamic(node) else _unusual_order(node)
            for node in self._tensors
        ]
        self._device = next((d for node in nodes for d in devices_of(node)), torch.device("cpu"))
        # A model's results come on its device if an input is there, and otherwise on the host.
        given = {node.meta["val"].device for node in self._tensors if "val" in node.meta}
        arrival = self._device if self._device in given else torch.device("cpu")
        wanted = [node.meta["val"].device for node in results]
        self._moves = [None if device == arrival else device for device in wanted]
        self._models: dict[tuple[Any, ...], list[Model]] = {}
        self._fingerprints: list[tuple[bytes, int] | None] = []

    def run(self, args: Sequence[Any]) -> list[Tensor]:
        count, end = len(self._tensors), len(self._tensors) + len(self._numbers)
        orders = zip(args[:count], self._input_orders, strict=True)
        tensors = [x if order is None else x.permute(order) for x, order in orders]
        numbers, weights = tuple(args[count:end]), args[end:]
        fingerprints = list(map(fingerprint, weights))
        if fingerprints != self._fingerprints:
            pairs = zip(self._frozen, fingerprints, strict=True)
            if foreign := [node for node, found in pairs if found is None]:
                raise CannotFreeze(foreign)
            self._models, self._fingerprints = {}, fingerprints
        models = self._models.setdefault(numbers, [])
        # An export may have assumed something of the sizes, and then refuses others.
        for model in models:
            try:
                return self._finish(model(*tensors))
            except Error as error:
                failure = error
        if models and all(
            spec.shape == t.shape for spec, t in zip(models[-1].inputs, tensors, strict=True)
        ):
            raise failure
        model = self._load(tensors, numbers, weights)
        results = self._finish(model(*tensors))
        models.append(model)
        return results

    def _finish(self, results: Sequence[Tensor]) -> list[Tensor]:
        finished = []
        for result, device, order in zip(results, self._moves, self._inverses, strict=True):
            x = result if device is None else result.to(device)
            # Autograd must not take a result for a view.
            finished.append(x if order is None else x.permute(order).detach())
        return finished

    def _module(self, numbers: Sequence[Any], weights: Sequence[Tensor]) -> GraphModule:
        graph, root = Graph(), torch.nn.Module()
        values: dict[Node, Any] = {node: graph.placeholder(node.name) for node in self._tensors}
        for node, order in zip(self._tensors, self._input_orders, strict=True):
            if order is not None:
                values[node] = graph.call_function(_PERMUTE, (values[node], _inverse(order)))
        values |= zip(self._numbers, numbers, strict=True)
        for node, weight in zip(self._frozen, weights, strict=True):
            root.register_parameter(
                node.name, torch.nn.Parameter(weight.detach(), requires_grad=False)
            )
            values[node] = graph.get_attr(node.name)
        for node in self._sizes:
            tensor, axis = self._axes[str(node.meta["val"])]
            values[node] = graph.call_function(torch.ops.aten.sym_size.int, (values[tensor], axis))
        for node in self._nodes:
            values[node] = graph.node_copy(node, values.__getitem__)
            values[node].meta = {}
        pairs = zip(self._results, self._orders, strict=True)
        graph.output(tuple(graph.call_function(_PERMUTE, (values[n], o)) for n, o in pairs))
        return GraphModule(root, graph)

    def _load(
        self, tensors: Sequence[Tensor], numbers: Sequence[Any], weights: Sequence[Tensor]
    ) -> Model:
        dynamic = tuple(
            {
                axis if order is None else order.index(axis): torch.export.Dim.AUTO
                for axis, size in enumerate(_shape(node))
                if isinstance(size, torch.SymInt)
            }
            or None
            for node, order in zip(self._tensors, self._input_orders, strict=True)
        )
        loading = {"device": str(self._device), **self._options.loading}
        config = dict(self._options.config)
        if any(dynamic) and (rules := self._options.graph_rules()) is not None:
            config["shape_handling"] = rules
        try:
            with torch.no_grad(), torch.autocast(self._device.type, enabled=False):
                # New objects, since export takes one that comes twice to be a single input.
                examples = tuple(tensor.detach() for tensor in tensors)
                if any(dynamic) and not any("as_strided" in str(n.target) for n in self._nodes):
                    examples = tuple(map(_without_gaps, examples))
                program = torch.export.export(
                    self._module(numbers, weights),
                    examples,
                    dynamic_shapes=dynamic if any(dynamic) else None,
                )
            program.example_inputs = None
            return load(program, config=config, **loading)
        except Exception as error:
            raise Refusal(error, self._nodes) from error


def _without_gaps(example: Tensor) -> Tensor:
    """Export takes a stride over a gap for a further dynamic size, which no call would give."""
    is_dense = torch.empty_like(example, device="meta").stride() == example.stride()
    return example if is_dense or 0 in example.stride() else example.clone()


def _inverse(order: list[int]) -> list[int] | None:
    """None for the axes as they are."""
    return None if order == sorted(order) else sorted(range(len(order)), key=order.__getitem__)


def _unusual_order(node: Node) -> list[int] | None:
    order = list(node.meta["val"].dim_order()) if "val" in node.meta else []
    return None if order == sorted(order) else order


def _is_dynamic(node: Node) -> bool:
    return any(isinstance(size, torch.SymInt) for size in _shape(node))


def _shape(node: Node) -> Sequence[Any]:
    return getattr(node.meta.get("val"), "shape", ())

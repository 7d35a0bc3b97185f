"""A loaded model, and its sessions."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

from geartrain import _native, _nesting, _partitions, _tensors
from geartrain._error import Error
from geartrain._partitions import Partition, SourceNode


class TensorSpec(NamedTuple):
    """One of a model's flattened inputs or outputs. A dynamic size is text, such as "s0"."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]


class _Callable:
    """What a model and its sessions have in common.

    Attributes:
        inputs: the tensors that a call takes, flattened.
        outputs: the tensors that a call gives, flattened.
    """

    def __init__(self, native: _native.Model | _native.Session, signature: dict[str, Any]) -> None:
        self._native = native
        self.inputs, self.outputs = _specs(signature["inputs"]), _specs(signature["outputs"])
        self._call = signature["call"] or _plain_call(self.inputs, len(self.outputs))
        self._mutated = [i for i, spec in enumerate(signature["inputs"]) if spec["mutated"]]
        self._needs_torch = any(spec.dtype == "bfloat16" for spec in self.outputs)
        # Whether the positional arguments are the model's inputs, with nothing else to see to.
        self._direct = (
            bool(self.inputs)
            and self._call["args"] == _tensor_leaves(len(self.inputs))
            and not (self._call["kwargs"] or self._mutated or self._needs_torch)
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the model on the arguments that its module takes, and gives what that would.

        The results are torch tensors when an input is one, or when there is no tensor among the
        inputs and torch is imported. Otherwise they are NumPy arrays.

        Raises:
            Error: on any failure.
        """
        try:
            outputs = self._native.run(args, False) if self._direct and not kwargs else None
            if outputs is None:
                outputs = self._run_nested(args, kwargs)
            return _nesting.rebuild(self._call["result"], outputs)
        except Error:
            raise
        except Exception as error:
            # A class's own pytree functions may raise anything.
            raise Error(f"the call failed: {type(error).__name__}: {error}") from error

    def _run_nested(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any]:
        inputs: list[Any] = [None] * len(self.inputs)
        given = {}
        for leaf, value in _nesting.bind(self._call, args, kwargs):
            if "tensor" in leaf:
                index = leaf["tensor"]
                given[index], convert = value, _tensors.borrowable
            else:
                index, convert = leaf["scalar"], _tensors.from_scalar
            inputs[index] = convert(value, self.inputs[index].name, self.inputs[index].dtype)

        as_torch = any(map(_tensors.is_torch, inputs)) if given else bool(sys.modules.get("torch"))
        if self._needs_torch and not as_torch:
            raise Error("the model gives bfloat16, which NumPy lacks; call it with torch tensors")
        for index in self._mutated:
            if inputs[index] is not given[index]:
                raise Error(
                    f"the model changes input '{self.inputs[index].name}', so it must be a plain "
                    "tensor or array: aligned, in native byte order, and not a negated view"
                )
        outputs = self._native.run(tuple(inputs), as_torch)
        if outputs is None:
            raise Error("the file does not say which argument each of its inputs comes from")
        for index in self._mutated:
            _tensors.mark_changed(inputs[index])
        return outputs

    def reset(self) -> None:
        """Puts the buffers that calls have changed back to what the file holds."""
        self._native.reset()

    def __reduce__(self) -> NoReturn:
        raise Error("a model cannot be copied or pickled; share it, or load its file again")

    def __repr__(self) -> str:
        signature = f"({_describe(self.inputs)}) -> ({_describe(self.outputs)})"
        return f"<geartrain.{type(self).__name__} {signature}>"


class Session(_Callable):
    """One user's state of a model, from `Model.session`. It is called as the model is."""


class Model(_Callable):
    """A compiled model, from `geartrain.load`. Many threads may call it at once."""

    def __init__(self, native: _native.Model) -> None:
        self._model = native
        self._signature = json.loads(native.signature())
        super().__init__(native, self._signature)

    def session(self) -> Session:
        """A new state, as the file holds it, over this model's weights and plans.

        Calls on different sessions run at the same time, and never see each other's changes.
        """
        return Session(_native.Session(self._model), self._signature)

    def source_partitions(
        self,
        wanted_sources: Iterable[Any],
        filter_fn: Callable[[SourceNode], object] | None = None,
        enclosing: bool = False,
    ) -> dict[Any, list[Partition]]:
        """The file's nodes that came from each call of these module classes or functions.

        Args:
            wanted_sources: classes, their full names, or the names of functions.
            filter_fn: a partition is kept only if all its nodes pass.
            enclosing: also match the modules around the innermost, and part repeated calls.
        """
        return _partitions.find(self._model, wanted_sources, filter_fn, enclosing)

    def memory(self) -> dict[str, Any]:
        """`weights_bytes`, and the last plan's `arena_bytes` and `lower_bound_bytes`."""
        return dict(json.loads(self._model.memory()))

    def stats(self) -> dict[str, Any]:
        """`calls`, `plans_compiled`, `plans_cached`, `device` and `threads`.

        With gears, also `exact_calls`, and under `gears` the hits and waste of each.
        """
        return dict(json.loads(self._model.stats()))


def _specs(tensors: list[dict[str, Any]]) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(t["name"], t["dtype"], tuple(t["shape"])) for t in tensors)


def _describe(specs: tuple[TensorSpec, ...]) -> str:
    return ", ".join(f"{s.name}: {s.dtype}[{', '.join(map(str, s.shape))}]" for s in specs)


def _tensor_leaves(count: int) -> list[_nesting.Tree]:
    return [{"tensor": i} for i in range(count)]


def _plain_call(inputs: tuple[TensorSpec, ...], output_count: int) -> _nesting.Tree:
    """The calling convention of IR text, which records none."""
    results = _tensor_leaves(output_count)
    return {
        "args": _tensor_leaves(len(inputs)),
        "arg_names": [spec.name for spec in inputs],
        "kwargs": {},
        "result": results[0] if output_count == 1 else {"tuple": results},
    }

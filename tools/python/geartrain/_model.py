"""A loaded model, and its sessions."""

import json
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from geartrain import _native, _partitions
from geartrain._caller import Caller, describe
from geartrain._error import Error
from geartrain._partitions import Partition, SourceNode


class _Callable:
    """What a model and its sessions have in common.

    Attributes:
        inputs: the tensors that a call takes, flattened.
        outputs: the tensors that a call gives, flattened.
    """

    def __init__(self, native: _native.Model | _native.Session, signature: dict[str, Any]) -> None:
        self._native = native
        self._caller = Caller(native.run, signature)
        self.inputs, self.outputs = self._caller.inputs, self._caller.outputs

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the model on the arguments that its module takes, and gives what that would.

        The results are torch tensors when an input is one, or when there is no tensor among the
        inputs and torch is imported. Otherwise they are NumPy arrays.

        Raises:
            Error: on any failure.
        """
        return self._caller.call(args, kwargs)

    def reset(self) -> None:
        """Puts the buffers that calls have changed back to what the file holds."""
        self._native.reset()

    def __reduce__(self) -> NoReturn:
        raise Error("a model cannot be copied or pickled; share it, or load its file again")

    def __repr__(self) -> str:
        signature = f"({describe(self.inputs)}) -> ({describe(self.outputs)})"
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
        """`held_bytes` and its parts, and the last plan's `arena_bytes` and `lower_bound_bytes`.

        The parts are `weights_bytes`, `plans_bytes`, `callers_bytes` and `sessions_bytes`.
        """
        return dict(json.loads(self._model.memory()))

    def stats(self) -> dict[str, Any]:
        """`calls`, `plans_compiled`, `plans_cached`, `device` and `threads`.

        With gears, also `exact_calls`, and under `gears` the hits and waste of each.
        """
        return dict(json.loads(self._model.stats()))

"""A loaded model, and its sessions."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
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

    def __init__(self, native: _native.Session, signature: dict[str, Any]) -> None:
        self._session, self._signature = native, signature
        super().__init__(native, signature)

    def copy(self) -> "Session":
        """A session that starts where this one is now. They share what neither changes."""
        return Session(self._session.copy(), self._signature)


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

    def call_many(self, calls: Iterable[Sequence[Any]], return_errors: bool = False) -> list[Any]:
        """Runs several calls together, reading each weight once for all, and gives their results.

        A call that fails changes nothing, and the others go on. Those on one session run in order.

        Args:
            calls: each `(session, args)` or `(session, args, kwargs)`. The session is None for a
                model without state, or for the model's own state.
            return_errors: give a failed call's `Error` in the place of its result.

        Raises:
            Error: of the first call that failed, once all have run, unless `return_errors` is set.
            KeyboardInterrupt: its `results` has None for each call that did not run.
        """
        if not isinstance(calls, Iterable):
            raise Error(f"calls must be a list of (session, args), not {type(calls).__name__}")
        results: list[Any] = []
        ready = {}
        for index, call in enumerate(calls):
            results.append(None)
            try:
                session, args, kwargs = _parts_of(call)
                ready[index] = (session, *self._caller.prepare(args, kwargs))
            except Error as error:
                results[index] = error
        outcomes: list[list[Any] | str | None] = []
        try:
            self._model.run_many(list(ready.values()), outcomes)
        except BaseException as interrupt:
            vars(interrupt)["results"] = results
            raise
        finally:
            for (index, (_, inputs, _)), outcome in zip(ready.items(), outcomes, strict=False):
                try:
                    if outcome is not None:
                        results[index] = self._caller.conclude(inputs, outcome)
                except Error as error:
                    results[index] = error
        for index, result in enumerate(results):
            if isinstance(result, Error) and not return_errors:
                raise Error(f"call {index}: {result}")
        return results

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
        """`calls`, `calls_together`, `plans_compiled`, `plans_bound`, `plans_cached`, `device` and
        `threads`.

        With gears, also `exact_calls`, and under `gears` the hits and waste of each.
        """
        return dict(json.loads(self._model.stats()))


def _parts_of(call: object) -> tuple[_native.Session | None, tuple[Any, ...], Mapping[str, Any]]:
    match call:
        case (Session() | None as session, tuple() | list() as args, *rest) if len(rest) < 2:
            kwargs = rest[0] if rest else {}
            if isinstance(kwargs, Mapping):
                return None if session is None else session._session, tuple(args), kwargs
    raise Error("each call must be (session or None, a tuple of arguments), and may add a dict")

"""Calls a function of the extension, which takes flat tensors, as the module would be called."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from geartrain import _native, _nesting, _tensors
from geartrain._error import Error

Run = Callable[[tuple[Any, ...], bool], list[Any] | None]
# The inputs of a call, and whether its results are to be torch tensors in any case.
Flat = tuple[tuple[Any, ...], bool]


class _TensorFields(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | str, ...]


class TensorSpec(_TensorFields):
    """One of a model's flattened inputs or outputs. A dynamic size is text, such as "s0"."""

    _report: Mapping[str, Any] = {}

    @property
    def label(self) -> str | None:
        """The key or field under which the module gives an output, such as "logits"."""
        return self._report.get("label")

    @property
    def labelled_shape(self) -> tuple[int | str, ...]:
        """The shape, with each dynamic size named by an input and axis, such as "ids.shape[1]"."""
        return tuple(self._report.get("labelled_shape", self.shape))

    def __repr__(self) -> str:
        label = f", label={self.label!r}" if self.label else ""
        shape = self.labelled_shape
        labelled = f", labelled_shape={shape}" if shape != self.shape else ""
        return f"{super().__repr__()[:-1]}{label}{labelled})"


class Caller:
    def __init__(self, run: Run, signature: dict[str, Any]) -> None:
        self._run = run
        self.inputs, self.outputs = _specs(signature["inputs"]), _specs(signature["outputs"])
        self._call = signature["call"] or _plain_call(self.inputs, len(self.outputs))
        self._mutated = [i for i, spec in enumerate(signature["inputs"]) if spec["mutated"]]
        # Whether the positional arguments are the model's inputs, with nothing else to see to.
        self._direct = (
            bool(self.inputs)
            and self._call["args"] == _tensor_leaves(len(self.inputs))
            and not (self._call["kwargs"] or self._mutated)
        )

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], nest: bool = True) -> Any:
        """Without `nest`, gives the list of outputs as it is."""
        try:
            try:
                outputs = self._run(args, False) if self._direct and not kwargs else None
            except Error:
                self._check_dtypes(args)
                raise
            if outputs is None:
                outputs = self._run_nested(args, kwargs)
            return _nesting.rebuild(self._call["result"], outputs) if nest else outputs
        except Error:
            raise
        except Exception as error:
            raise _failure(error) from error

    def prepare(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Flat:
        """The first half of `call`, for one that is run with others."""
        try:
            if (
                self._direct
                and not kwargs
                and len(args) == len(self.inputs)
                and all(map(_native.can_borrow, args))
            ):
                return args, False
            return self._flatten(args, kwargs)
        except Error:
            raise
        except Exception as error:
            raise _failure(error) from error

    def conclude(self, inputs: tuple[Any, ...], outcome: list[Any] | str) -> Any:
        """The second half, given the outputs or the message of an error."""
        if isinstance(outcome, str):
            self._check_dtypes(inputs)
            raise Error(outcome)
        self._mark_changed(inputs)
        try:
            return _nesting.rebuild(self._call["result"], outcome)
        except Exception as error:
            raise _failure(error) from error

    def _mark_changed(self, inputs: Sequence[Any]) -> None:
        for index in self._mutated:
            _tensors.mark_changed(inputs[index])

    def _check_dtypes(self, inputs: Sequence[Any]) -> None:
        """Words a wrong dtype the same whether or not the library knows it. It is slow."""
        if len(inputs) == len(self.inputs):
            for value, spec in zip(inputs, self.inputs, strict=True):
                _tensors.check_dtype(value, spec.name, spec.dtype)

    def _flatten(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Flat:
        inputs: list[Any] = [None] * len(self.inputs)
        given = {}
        for leaf, value in _nesting.bind(self._call, args, kwargs):
            if "tensor" in leaf:
                index = leaf["tensor"]
                given[index], convert = value, _tensors.borrowable
                if leaf.get("complex"):
                    spec = self.inputs[index]
                    value, is_view = _tensors.as_pairs(value, spec.name, spec.dtype)
                    given[index] = value if is_view else None
            else:
                index, convert = leaf["scalar"], _tensors.from_scalar
            inputs[index] = convert(value, self.inputs[index].name, self.inputs[index].dtype)

        as_torch = any(map(_tensors.is_torch, inputs)) if given else bool(sys.modules.get("torch"))
        for index in self._mutated:
            if inputs[index] is not given[index] and not _tensors.is_on_device(given[index]):
                raise Error(
                    f"the model changes input '{self.inputs[index].name}', so it must be a plain "
                    "tensor or array: aligned, in native byte order, and not a negated view"
                )
        if any(value is None for value in inputs):
            raise Error("the file does not say which argument each of its inputs comes from")
        return tuple(inputs), as_torch

    def _run_nested(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any]:
        inputs, as_torch = self._flatten(args, kwargs)
        try:
            outputs = self._run(inputs, as_torch)
        except Error:
            self._check_dtypes(inputs)
            raise
        if outputs is None:
            raise Error("an input cannot be read")
        self._mark_changed(inputs)
        return outputs


def _failure(error: Exception) -> Error:
    """A class's own pytree functions may raise anything."""
    return Error(f"the call failed: {type(error).__name__}: {error}")


def _specs(tensors: list[dict[str, Any]]) -> tuple[TensorSpec, ...]:
    specs = tuple(TensorSpec(t["name"], t["dtype"], tuple(t["shape"])) for t in tensors)
    for spec, report in zip(specs, tensors, strict=True):
        spec._report = report
    return specs


def describe(specs: tuple[TensorSpec, ...]) -> str:
    def one(spec: TensorSpec) -> str:
        label = f" ({spec.label})" if spec.label else ""
        return f"{spec.name}{label}: {spec.dtype}[{', '.join(map(str, spec.labelled_shape))}]"

    return ", ".join(map(one, specs))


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

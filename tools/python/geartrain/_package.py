"""The programs of one archive, and the sessions that they share."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, TypeVar

from geartrain import _native
from geartrain._error import Error
from geartrain._model import Model, Session

_Program = TypeVar("_Program", Model, Session)


class _NoSuchProgram(Error, KeyError):
    """A mapping's `in` and `get` look for a KeyError."""

    __str__ = Error.__str__


class _Programs(Mapping[str, _Program]):
    """A dict of callables, by name, that all have one state."""

    def __init__(self, programs: dict[str, _Program]) -> None:
        self._programs: dict[str, _Program] = programs
        self._first: _Program = next(iter(programs.values()))

    def __getitem__(self, name: str) -> _Program:
        if not isinstance(name, str) or name not in self._programs:
            raise _NoSuchProgram(f"there is no program {name!r}, only {self._names()}")
        return self._programs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._programs)

    def __len__(self) -> int:
        return len(self._programs)

    def __hash__(self) -> int:
        return id(self)

    def reset(self) -> None:
        """Puts the buffers of all the programs back to what the file holds."""
        self._first.reset()

    def __reduce__(self) -> NoReturn:
        raise Error("a package cannot be copied or pickled; share it, or load its file again")

    def __repr__(self) -> str:
        return f"<geartrain.{type(self).__name__} of {self._names()}>"

    def _names(self) -> str:
        return ", ".join(map(repr, self._programs))


class PackageSession(_Programs[Session]):
    """One user's state of a package, from `Package.session`.

    `session[name]` is that program's `Session` over this state. Their calls take turns.
    """

    def __init__(self, package: "Package", native: _native.Session) -> None:
        self._package, self._native = package, native
        super().__init__(
            {
                name: Session(native.for_program(model._model, raw), model._signature)
                for raw, (name, model) in zip(package._raw_names, package.items(), strict=True)
            }
        )

    def copy(self) -> "PackageSession":
        """A session that starts where this one is now. They share what neither changes."""
        return PackageSession(self._package, self._native.copy())


class Package(_Programs[Model]):
    """The programs of one archive, from `geartrain.load_package`.

    `package[name]` is that program's `Model`. All have one copy of the weights, and one state.
    """

    def __init__(self, native: _native.Package) -> None:
        self._native, self._raw_names = native, native.names()
        super().__init__({os.fsdecode(raw): Model(native.model(raw)) for raw in self._raw_names})

    def session(self) -> PackageSession:
        """A new state, as the file holds it, for all the programs."""
        return PackageSession(self, _native.Session(self._first._model))

    def memory(self) -> dict[str, Any]:
        """As `Model.memory`, for all the programs together."""
        return dict(json.loads(self._native.memory()))

from collections.abc import Callable, Sequence
from typing import Any

version: str

def can_borrow(value: object, /) -> bool:
    """Whether `value` is a torch tensor or NumPy array that can be read where it lies."""

class Model:
    def __init__(
        self,
        path: bytes,
        device: bytes,
        threads: int,
        config: bytes,
        plugin_dirs: tuple[bytes, ...],
        progress: Callable[[int, int], object],
        /,
    ) -> None: ...
    def run(self, inputs: tuple[Any, ...], as_torch: bool, /) -> list[Any] | None:
        """Gives None, without running, unless the count is right and all can be borrowed.

        The results are torch tensors if an input is one or `as_torch` is set.
        """
    def reset(self) -> None: ...
    def signature(self) -> str: ...
    def partitions(self, sources: tuple[bytes, ...], enclosing: bool, /) -> str: ...
    def memory(self) -> str: ...
    def stats(self) -> str: ...

def suggest_gears(sizes: Sequence[int], counts: Sequence[float], count: int, /) -> list[int]: ...

class Gears:
    def __init__(self, config: bytes, /) -> None: ...
    def layout(self, shapes: Sequence[Sequence[int]], /) -> str: ...

class Session:
    def __init__(self, model: Model, /) -> None: ...
    def run(self, inputs: tuple[Any, ...], as_torch: bool, /) -> list[Any] | None: ...
    def reset(self) -> None: ...

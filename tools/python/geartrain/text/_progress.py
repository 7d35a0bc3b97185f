"""Shows how far a first load has come."""

import sys
from collections.abc import Callable

# Takes a stage, and its steps that are done and in all. A stage without steps has 0 of 0.
Progress = Callable[[str, int, int], object]


def draw(stage: str, done: int, total: int) -> None:
    """Draws nothing unless standard error is a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        return
    bar = f" [{'#' * (30 * done // total):30}] {done}/{total}" if total else ""
    end = "\n" if done == total else ""
    print(f"\r{stage}{bar}", end=end, file=sys.stderr, flush=True)

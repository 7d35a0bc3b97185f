"""Hands an object to the library, which reads files."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator

from geartrain._error import Error


@contextlib.contextmanager
def temporary_file(what: str, name: str, write: Callable[[str], object]) -> Iterator[str]:
    """Gives the path. Errors say `what` in its place, since it is gone when they are read."""
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="geartrain-"))
            write(path := os.path.join(folder, name))
        except Error:
            raise
        except Exception as error:
            raise Error(f"cannot save {what}: {error}") from error
        try:
            yield path
        except Error as error:
            raise Error(str(error).replace(path, what)) from None

"""Notes on an export's nodes, which its file keeps and the front end reads."""

import contextlib
from collections.abc import Iterator

from torch.fx import traceback


@contextlib.contextmanager
def marked(kind: str, value: str) -> Iterator[None]:
    with traceback.preserve_node_meta(), traceback.annotate({f"geartrain.{kind}": value}):
        yield

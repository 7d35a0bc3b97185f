"""`geartrain.export`, which alone among the package's functions needs PyTorch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.nn import Module


def export(
    module: "Module",
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> "ExportedProgram":
    """As `torch.export.export`, for training.

    It keeps the backward of each `torch.autograd.Function`, marks each `torch.utils.checkpoint` for
    recomputation, and separates example inputs that are one tensor. It changes those parts of
    PyTorch while it runs, so let no other thread use them meanwhile.

    Raises:
        Error: for a gradient hook, or a Function whose backward cannot be kept. PyTorch's own
            errors pass through.
    """
    from geartrain._torch import export as implementation

    return implementation.export(module, args, kwargs, dynamic_shapes)

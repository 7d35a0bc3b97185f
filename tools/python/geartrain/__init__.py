"""Runs PyTorch programs, as saved by torch.export.save, without PyTorch.

>>> model = geartrain.load("model.pt2")
>>> result = model(numpy_array_or_torch_tensor)
"""

from geartrain import _native
from geartrain._error import Error
from geartrain._load import load
from geartrain._model import Model, Session, TensorSpec

__all__ = ["Error", "Model", "Session", "TensorSpec", "load"]
__version__ = _native.version

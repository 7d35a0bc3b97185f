"""Runs and trains PyTorch programs, as saved by torch.export.save, without PyTorch.

>>> model = geartrain.load("model.pt2")
>>> result = model(numpy_array_or_torch_tensor)
"""

from geartrain import _native
from geartrain._caller import TensorSpec
from geartrain._error import Error
from geartrain._gears import Gears, Group, Groups, ResultAxes, suggest_gears
from geartrain._load import load
from geartrain._model import Model, Session
from geartrain._partitions import Partition, SourceNode
from geartrain._trainer import Step, Trainer

__all__ = [
    "Error",
    "Gears",
    "Group",
    "Groups",
    "Model",
    "Partition",
    "ResultAxes",
    "Session",
    "SourceNode",
    "Step",
    "TensorSpec",
    "Trainer",
    "load",
    "suggest_gears",
]
__version__ = _native.version

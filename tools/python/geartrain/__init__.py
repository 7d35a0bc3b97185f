"""Runs and trains PyTorch programs, as saved by torch.export.save, without PyTorch.

>>> model = geartrain.load("model.pt2")
>>> result = model(numpy_array_or_torch_tensor)
"""

import importlib
from types import ModuleType

from geartrain import _native, _wheels, log
from geartrain._caller import TensorSpec
from geartrain._devices import current_device, device_count, empty_cache
from geartrain._error import Error
from geartrain._export import export
from geartrain._gears import Gears, Group, Groups, ResultAxes, suggest_gears
from geartrain._load import load, load_package, pack
from geartrain._model import Model, Session
from geartrain._native import DeviceArray
from geartrain._package import Package, PackageSession
from geartrain._partitions import Partition, SourceNode
from geartrain._ranks import Placement, get_mpi_config, placement, set_mpi_config, sum_over_ranks
from geartrain._trainer import Step, Trainer

__all__ = [
    "DeviceArray",
    "Error",
    "Gears",
    "Group",
    "Groups",
    "Model",
    "Package",
    "PackageSession",
    "Partition",
    "Placement",
    "ResultAxes",
    "Session",
    "SourceNode",
    "Step",
    "TensorSpec",
    "Trainer",
    "current_device",
    "device_count",
    "empty_cache",
    "export",
    "get_mpi_config",
    "load",
    "load_package",
    "log",
    "pack",
    "placement",
    "set_mpi_config",
    "suggest_gears",
    "sum_over_ranks",
]
__version__ = _native.version

_wheels.announce()


def __getattr__(name: str) -> ModuleType:
    """`geartrain.text` imports NumPy, so it waits for its first use."""
    if name == "text":
        return importlib.import_module("geartrain.text")
    raise AttributeError(f"module 'geartrain' has no attribute {name!r}")

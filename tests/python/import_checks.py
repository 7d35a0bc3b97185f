"""Compares many calls with eager PyTorch in one export, since exporting takes most of the time."""

from pathlib import Path
from typing import Any

import geartrain
import pytest
import torch
from helpers import Function, assert_same, export_to_file
from torch.utils._pytree import tree_leaves

NAN, INF = float("nan"), float("inf")
rand = torch.randn


@pytest.fixture(autouse=True)
def seed() -> None:
    torch.manual_seed(0)


def exported(function: Any, *args: Any) -> Path:
    """The file of a model that returns the leaves of what `function` returns."""
    return export_to_file(Function(lambda *xs: tree_leaves(function(*xs))), args)


def check(function: Any, *args: Any) -> None:
    got = geartrain.load(exported(function, *args))(*args)
    faults = []
    for index, (mine, theirs) in enumerate(zip(got, tree_leaves(function(*args)), strict=True)):
        try:
            assert_same(mine, theirs)
        except AssertionError as error:
            faults.append(f"result {index}: {error}")
    assert not faults, "\n".join(faults)


def each(names: str, *args: Any, source: Any = torch) -> list[Any]:
    return [getattr(source, name)(*args) for name in names.split()]


def awkward() -> torch.Tensor:
    return torch.tensor([-INF, -30, -2.5, -1, -0.5, -1e-4, 0, 0.3, 0.5, 1, 1.5, 8, 89, INF, NAN])

"""The Python package in a fresh process: what it imports and starts, and what it lives beside."""

import importlib.util
import itertools
import sys
from pathlib import Path

import pytest
from helpers import EXAMPLES, run_python

LOAD = f"model = geartrain.load({str(EXAMPLES / 'digits.pt2')!r})"
IMAGES = f"numpy.load({str(EXAMPLES / 'digits.npy')!r})"
DIGITS = "[3, 1, 4, 1, 5, 9, 2, 6]"


def test_importing_starts_no_thread_and_imports_no_array_library():
    report = "print(len(os.listdir('/proc/self/task')), {'torch', 'numpy'} & set(sys.modules))"
    assert run_python("import os, sys, geartrain", report) == "1 set()"


def test_numpy_alone_is_enough():
    without_torch = "import sys; sys.modules['torch'] = None"
    call = f"print(model({IMAGES})[0].tolist())"
    assert run_python(without_torch, "import geartrain, numpy", LOAD, call) == DIGITS


@pytest.mark.parametrize(
    "start",
    [
        ["import geartrain", LOAD, "import torch"],
        ["import torch, geartrain", LOAD],
        # As in releases of PyTorch that exchange tensors through capsules only.
        ["import torch, geartrain", "del torch.Tensor.__dlpack_c_exchange_api__", LOAD],
    ],
    ids=["geartrain_first", "torch_first", "capsules"],
)
def test_shares_a_process_with_torch(start):
    call = f"digits = model(torch.from_numpy({IMAGES}).requires_grad_())[0]"
    printed = run_python("import numpy", *start, call, "print(digits)")
    assert printed == f"tensor({DIGITS})"


@pytest.mark.skipif(not importlib.util.find_spec("onnxruntime"), reason="needs onnxruntime")
@pytest.mark.parametrize(
    "order", list(itertools.permutations(["torch", "onnxruntime", "geartrain"]))
)
def test_imports_in_any_order(order):
    lines = [f"import {name}" + (f"; {LOAD}" if name == "geartrain" else "") for name in order]
    runtime = Path(sys.base_prefix, "lib/libstdc++.so.6")
    if order[0] == "onnxruntime" and runtime.exists():
        # Its wheel would load the system's, which is too old for conda's PyTorch.
        lines.insert(0, f"import ctypes; ctypes.CDLL('{runtime}')")
    session = "onnxruntime.InferenceSession(onnxruntime.datasets.get_example('sigmoid.onnx'))"
    other = (
        f"import onnxruntime.datasets; {session}.run(None, {{'x': torch.ones(3, 4, 5).numpy()}})"
    )
    call = f"print(model(torch.from_numpy({IMAGES}))[0].tolist())"
    assert run_python(*lines, "import numpy", other, call) == DIGITS

"""Puts a test double in the place of a vendor's libraries, here and in child processes.

DOUBLE_LIBRARY is the double, DOUBLE_NAMES the names that it goes by, and DEVICE the back end.
"""

import contextlib
import ctypes
import gc
import os
import tempfile
from pathlib import Path

import geartrain

DEVICE = os.environ["DEVICE"]
FOLDER = Path(tempfile.mkdtemp(prefix="double-"))
_path = Path(os.environ["DOUBLE_LIBRARY"]).resolve()
for _name in os.environ["DOUBLE_NAMES"].split():
    (FOLDER / _name).symlink_to(_path)
os.environ[f"GEARTRAIN_{DEVICE.upper()}_PATH"] = os.environ["GEARTRAIN_CACHE"] = str(FOLDER)
os.environ["CUDA_DOUBLE_FOLDER"] = str(FOLDER)
os.environ.pop("CUDA_VISIBLE_DEVICES", None)

library = ctypes.CDLL(str(_path))
library.DoubleCalls.restype = library.DoubleLiveObjects.restype = ctypes.c_int64
library.DoubleFailedCall.restype = ctypes.c_char_p


def calls(function=""):
    return library.DoubleCalls(function.encode())


def live_objects():
    gc.collect(0)
    geartrain.empty_cache()
    return library.DoubleLiveObjects()


@contextlib.contextmanager
def setting(name, value, afterwards=0):
    library.DoubleSet(name.encode(), ctypes.c_int64(value))
    try:
        yield
    finally:
        library.DoubleSet(name.encode(), ctypes.c_int64(afterwards))


def environment(**settings):
    return {**os.environ, **{f"DOUBLE_{name}": str(value) for name, value in settings.items()}}


def load(path, **config):
    return geartrain.load(path, device=DEVICE, config={"poison_memory": True, **config})

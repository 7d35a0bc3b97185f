"""Tells whether a weight has changed, without reading it in every call.

A tensor's version misses writes through `.data`, and those of batch norm and fused optimizers, and
an inference tensor has none. But PyTorch takes a storage out of copy-on-write whenever anything
asks to write to it. With no copy alive, that moves no data, so it serves as a flag.
"""

import ctypes
import hashlib
import weakref

import torch
from torch import Tensor

from geartrain._torch.lock import LOCK

# Small storages are simply read. PyTorch cannot resize one that has the flag, as its observers do.
_SMALL_BYTES = 16384
_SMALL_BYTES_ON_DEVICE = 8

# For all graphs together, since one that sets the flag again hides the write from the others.
_digests: weakref.WeakKeyDictionary[torch.UntypedStorage, bytes] = weakref.WeakKeyDictionary()


def fingerprint(weight: Tensor) -> tuple[bytes, int] | None:
    """None if PyTorch does not own the memory, which may then change without its knowledge."""
    storage = weight.untyped_storage()
    if storage.nbytes() <= (_SMALL_BYTES if weight.is_cpu else _SMALL_BYTES_ON_DEVICE):
        on_host = storage if weight.is_cpu else storage.cpu()
        return ctypes.string_at(on_host.data_ptr(), on_host.nbytes()), weight.storage_offset()
    with LOCK:
        digest = _digests.get(storage)
        if digest is None or not torch._C._is_cow_tensor(weight):
            if not _set_flag(weight):
                return None
            # Reading takes the flag away too.
            digest = _digests[storage] = _digest(storage.cpu())
            _set_flag(weight)
    return digest, weight.storage_offset()


def _set_flag(weight: Tensor) -> bool:
    try:
        torch._lazy_clone(weight.detach())
    except RuntimeError:
        return False
    return True


def _digest(storage: torch.UntypedStorage) -> bytes:
    contents = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    return hashlib.sha256(contents).digest()

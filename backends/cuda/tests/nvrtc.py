"""Gives the kernels that have run on the host to NVIDIA's real compiler."""

import concurrent.futures
import ctypes
import os

import double

ARCHITECTURES = (80, 90)
FOLDER = os.environ["CUDA_HOME"] + "/lib64"
_library = ctypes.CDLL(FOLDER + "/libnvrtc.so")


def cached_kernels():
    """The options and the text of each. The layout is that of runtime/compiler.cc."""
    kernels = set()
    for file in (double.FOLDER / "cuda-kernels").glob("sm_*"):
        head, _, text = file.read_bytes().partition(b"\n// End.\n")[0].partition(b"\n")
        kernels.add((tuple(head.split(b"--gpu-architecture")[1].split()[1:]), text))
    return sorted(kernels)


def compile_kernel(kernel, architecture):
    """Gives the PTX."""
    options = [*kernel[0], b"--gpu-architecture=sm_%d" % architecture]
    program = ctypes.c_void_p()
    assert (
        _library.nvrtcCreateProgram(ctypes.byref(program), kernel[1], b"kernel.cu", 0, None, None)
        == 0
    )

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(_library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(_library, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    code = _library.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*options)
    )
    assert code == 0, fetch("ProgramLog")
    ptx = fetch("PTX")
    _library.nvrtcDestroyProgram(ctypes.byref(program))
    return ptx


def compile_all(kernels):
    assert kernels
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for architecture in ARCHITECTURES:
            list(pool.map(compile_kernel, kernels, [architecture] * len(kernels)))

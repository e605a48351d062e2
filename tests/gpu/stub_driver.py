"""A stand-in for NVIDIA's driver library, so that Triton's own loader and launcher run without a GPU."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

import triton

SHARED_BYTES = 227 * 1024

_FUNCTIONS = f"""
int (*on_load)(const char *image, void **module);
int (*on_launch)(void *config, void *function, void **parameters);
int cuCtxGetCurrent(void **context) {{ *context = (void *)1; return 0; }}
int cuModuleLoadData(void **module, const char *image) {{ return on_load(image, module); }}
int cuModuleGetFunction(void **function, void *module, char *name) {{ *function = module; return 0; }}
int cuLaunchKernelEx(void *config, void *f, void **parameters) {{ return on_launch(config, f, parameters); }}
int cuGetErrorString(int code, const char **text) {{ *text = "the simulated GPU failed"; return 0; }}
/* Attribute 0 of a function is its most threads, and 97 of a device is the most shared memory of a block. */
int cuFuncGetAttribute(int *value, int which) {{ *value = which == 0 ? 1024 : 0; return 0; }}
int cuDeviceGetAttribute(int *value, int which) {{ *value = which == 97 ? {SHARED_BYTES} : 1; return 0; }}
int succeed(void) {{ return 0; }}
"""


class LaunchConfig(ctypes.Structure):
    """The start of `CUlaunchConfig`."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
    )


OnLoad = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p))
OnLaunch = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(LaunchConfig), ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)
)


@functools.cache
def build():
    """The folder of the library, which is deleted at exit, and the library. Other functions just succeed."""
    header = Path(triton.__file__).parent / "backends" / "nvidia" / "include" / "cuda.h"
    names = re.compile(r"\bcu[A-Z]\w*")
    others = set(names.findall(header.read_text("utf-8"))) - set(names.findall(_FUNCTIONS))
    source = _FUNCTIONS + "".join(f'int {name}(void) __attribute__((alias("succeed")));\n' for name in others)
    folder = tempfile.TemporaryDirectory()
    path = f"{folder.name}/libcuda.so.1"
    command = ["cc", "-xc", "-", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path]
    subprocess.run(command, input=source.encode(), check=True)
    return folder, ctypes.CDLL(path)


def connect(name, callback):
    """Points `on_load` or `on_launch` at a callback, which the caller keeps alive."""
    ctypes.c_void_p.in_dll(build()[1], name).value = ctypes.cast(callback, ctypes.c_void_p).value

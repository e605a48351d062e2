"""The generated runtime once it is loaded, and the state that it keeps for the whole process."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from ctypes import c_char_p, c_int, c_size_t, c_void_p, py_object, pythonapi
from types import ModuleType
from typing import Any

import numpy as np

from tegula.backends.cpu.native import layout
from tegula.backends.cpu.native.layout import Comparison, Kind, ProcessState
from tegula.backends.cpu.native.loader import LoadedCode
from tegula.host import dlpack, torch_interop, torch_modes, torch_threads
from tegula.host.dynamo import untraced
from tegula.host.system import OBJECT_HEADER_BYTES
from tegula.ir.signature import Argument, ArrayArgument, ScalarArgument
from tegula.ir.types import float16, float32, float64, int32, int64, uint8

_METH_FASTCALL_KEYWORDS = 0x80 | 0x02

_calloc = ctypes.PYFUNCTYPE(c_void_p, c_size_t, c_size_t)(("PyMem_RawCalloc", pythonapi))
_make_immortal = ctypes.PYFUNCTYPE(None, py_object)(("Py_IncRef", pythonapi))
_allocate_lock = ctypes.PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", pythonapi))
_new_builtin = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(("PyCFunction_NewEx", pythonapi))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p))


class Engine:
    """There is one in a process. `backend_variable` holds the interned name of the chosen back end."""

    def __init__(self, object_code: bytes, backend_variable: ContextVar[str]) -> None:
        memory = _calloc(1, ctypes.sizeof(ProcessState) + layout.CACHE_LINE)
        self._state = state = ProcessState.from_address(memory + -memory % layout.CACHE_LINE)
        state.num_threads, state.main_thread = 1, threading.main_thread().ident
        state.done_lock = _held_lock()
        state.awaits_torch, state.on_torch = True, self._adopt_torch
        state.modules, state.torch_module = sys.modules, torch_threads.EXTENSION_MODULE
        state.argument_types, state.numpy_dtypes, state.constant_types = {type(None): Kind.NONE}, {}, {}
        usual = (float32, int64, int32, float64, float16, uint8)
        words = [word for dtype in usual for word in (id(dtype.numpy), dlpack.data_type(dtype))]
        self._usual_dtypes = (c_size_t * (len(words) + 1))(*words)
        state.usual_dtypes = ctypes.addressof(self._usual_dtypes)
        state.backend_variable = backend_variable
        state.cpu_name, state.triton_name = sys.intern("cpu"), sys.intern("triton")
        state.none, state.false, state.bool_type = py_object(None), False, bool
        state.tuple_type, state.list_type, state.ndarray_type = tuple, list, np.ndarray

        imports = {"state": ctypes.addressof(state), "yield_cpu": _yield_cpu()}
        self._code = LoadedCode(object_code, ("entry", "launch"), imports)
        self._entry = _MethodDefinition(
            b"launch", self._code.addresses["entry"], _METH_FASTCALL_KEYWORDS, None
        )
        self.launch = ctypes.PYFUNCTYPE(py_object, c_void_p, c_void_p)(self._code.addresses["launch"])
        """Runs the `VariantTable` at one address on the slots at another."""
        # Worker threads wait in this code, and read this state, until the process ends.
        _make_immortal(self)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    def set_num_threads(self, count: int, limit_with_torch: int) -> None:
        """Once torch is imported, its count replaces ours, up to the limit. A limit of 0 keeps ours."""
        self._state.num_threads, self._state.thread_limit_with_torch = count, limit_with_torch

    def new_entry(self, holder: tuple[Any, ...]) -> Any:
        """A builtin function that launches the kernel whose table's address leads `holder`."""
        return _new_builtin(ctypes.addressof(self._entry), holder, None)

    def learn_argument(self, value: Any, argument: Argument) -> None:
        """Lets the launcher read later values of this type, if it can. Python has accepted this one."""
        kind, known = type(value), self._state.argument_types
        if isinstance(argument, ScalarArgument):
            # The launcher reads a whole word of a NumPy scalar.
            if kind.__basicsize__ >= OBJECT_HEADER_BYTES + 8:
                known[kind] = layout.argument_code(argument, ())
        elif isinstance(argument, ArrayArgument) and issubclass(kind, np.ndarray):
            known[kind] = Kind.ARRAY
            self._state.numpy_dtypes[argument.dtype.numpy] = dlpack.data_type(argument.dtype)
        elif kind not in known and issubclass(kind, torch_interop.tensor_type()):
            known[kind] = self._prepare_for_tensors(value)

    def learn_view(self, view: Any, describe: Callable[[Any], tuple[Any, object, bytes] | None]) -> None:
        """`describe` gives a view's buffer, form and further slots, all of which the view keeps alive."""
        self._state.describe_view = describe
        self._state.argument_types[type(view)] = Kind.VIEW

    def _prepare_for_tensors(self, example: Any) -> Kind:
        state = self._state
        state.describe_tensor = torch_interop.describe_tensor
        state.bump_versions = torch_interop.version_bumper()
        state.written_addresses = torch_interop.written_addresses
        state.profiler_globals = vars(sys.modules[torch_modes.PROFILER_MODULE])
        state.profiler_flag, state.start_event = torch_modes.PROFILER_FLAG, untraced(torch_modes.start_event)
        state.is_watched = untraced(torch_modes.is_watched)
        if functions := torch_interop.c_functions():
            state.watching_keys = torch_interop.watching_keys()
        for name, address in functions.items():
            setattr(state, name, address)
        if not (exchange := torch_interop.exchange_function(example)):
            return Kind.DESCRIBED_TENSOR
        state.torch_to_dltensor = exchange
        state.exchanged_type = torch_interop.tensor_type()
        return Kind.EXCHANGED_TENSOR

    def learn_constant(self, value: Any) -> None:
        """Lets the launcher recognise equal constants that are other objects."""
        kind, known = type(value), self._state.constant_types
        if kind in (int, str, np.str_) or isinstance(value, np.integer):
            known[kind] = Comparison.EQUALITY
        elif kind in (float, np.float16, np.float32, np.float64):
            known[kind] = Comparison(8 * np.dtype(kind).itemsize)
        elif isinstance(value, tuple | list) and not hasattr(value, "__dict__"):
            known[kind] = Comparison.TUPLE_ITEMS if isinstance(value, tuple) else Comparison.LIST_ITEMS
            for item in value:
                self.learn_constant(item)

    def _adopt_torch(self, torch_extension: ModuleType) -> None:
        """Torch's threads spin between its operations, and would fight a second pool for the cores."""
        state = self._state
        state.awaits_torch = False
        self._thread_counter = torch_threads.thread_counter(torch_extension)
        state.torch_thread_count = _address(self._thread_counter)
        if functions := torch_threads.borrow_team(torch_extension):
            # `omp_parallel` comes last, since other threads go by it.
            state.omp_thread_number, state.omp_parallel = map(_address, functions)

    def _forget_threads(self) -> None:
        state = self._state
        state.started_workers = state.pool_is_taken = state.omp_parallel = 0
        state.main_thread, state.done_lock = threading.get_ident(), _held_lock()
        # A worker of the parent may have been in the middle of replacing its scratch.
        ctypes.memset(state.lanes, 0, ctypes.sizeof(state.lanes))


def _held_lock() -> int:
    if not (lock := _allocate_lock()):
        raise MemoryError
    _acquire_lock(lock, True)
    return lock


def _address(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


def _yield_cpu() -> int:
    if sys.platform == "win32":
        return _address(ctypes.windll.kernel32.SwitchToThread)
    return _address(ctypes.CDLL(None).sched_yield)

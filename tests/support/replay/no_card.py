"""CUDA's runtime and driver, cuBLAS, cuSOLVER and cuFFT, replaced by functions that only count.

CuPy reaches all of them through tables of C functions that other extension modules export. With
those tables rewritten before it is imported, every line of CuPy's own runs unchanged.
"""

import ctypes
import importlib
import itertools
import os
import re
from collections import Counter
from ctypes import c_int, c_size_t, c_void_p
from types import SimpleNamespace

_DEVICE_TO_HOST, _DEVICE_TO_DEVICE = 2, 3
_INVALID_VALUE = 7
#: An H100's, by their numbers in ``cudaDeviceAttr``.
_ATTRIBUTES = {1: 1024, 8: 48 << 10, 10: 32, 16: 132, 75: 9, 76: 0}
_CUDA_VERSION = 12090
_BOOKKEEPING = re.compile(r"Create|Destroy|Get[A-Z]|Set[A-Z]|_bufferSize")
#: Where the leading dimensions stand among a routine's arguments.
_LEADING = {"gemm": (8, 10, 13), "syrk": (7, 10), "trsm": (9, 11), "trsmBatched": (9, 11)}

_capsule_name = ctypes.pythonapi.PyCapsule_GetName
_capsule_name.argtypes, _capsule_name.restype = [ctypes.py_object], ctypes.c_char_p
_capsule = ctypes.pythonapi.PyCapsule_New
_capsule.argtypes, _capsule.restype = [c_void_p, ctypes.c_char_p, c_void_p], ctypes.py_object


def _giving(value, kind, *places):
    """Return a function that writes ``value`` through its pointer arguments at ``places``."""

    def give(*args):
        for place in places:
            kind.from_address(args[place]).value = value

    return give


class Card:
    """``counts`` has "launches", "copies" and "reads". A read finds ``answer``, or false."""

    def __init__(self):
        self.counts, self.answer = Counter(), 0
        self._addresses = itertools.count(1 << 44, 1 << 36)
        self._kept = []

    def _launch(self, *args, **kwargs):
        self.counts["launches"] += 1

    def _fill(self, *args):
        self.counts["copies"] += 1

    def _copy(self, target, source, size, kind, *stream):
        if c_int(kind).value == _DEVICE_TO_HOST:
            self.counts["reads"] += 1
            ctypes.memset(target, 0, size)
            if size in (4, 8):
                c_int.from_address(target).value = self.answer
        else:
            self._fill()

    def _allocate(self, pointer, size):
        c_size_t.from_address(pointer).value = next(self._addresses)

    def _allocate_on_host(self, pointer, size, flags):
        self._kept.append(ctypes.create_string_buffer(size))
        c_size_t.from_address(pointer).value = ctypes.addressof(self._kept[-1])

    def _attribute(self, pointer, which, device):
        c_int.from_address(pointer).value = _ATTRIBUTES.get(c_int(which).value, 1)

    def _cuda_function(self, name):
        return {
            "cuLaunchKernel": self._launch,
            "cuCtxGetCurrent": _giving(1, c_size_t, 0),
            "cuFuncGetAttribute": _giving(1024, c_int, 0),
            "cuModuleGetFunction": _giving(1, c_size_t, 0),
            "cuModuleLoadData": _giving(1, c_size_t, 0),
            "cudaDeviceGetAttribute": self._attribute,
            "cudaDriverGetVersion": _giving(_CUDA_VERSION, c_int, 0),
            "cudaRuntimeGetVersion": _giving(_CUDA_VERSION, c_int, 0),
            "cudaGetDevice": _giving(0, c_int, 0),
            "cudaGetDeviceCount": _giving(1, c_int, 0),
            "cudaHostAlloc": self._allocate_on_host,
            "cudaMalloc": self._allocate,
            "cudaMemcpy": self._copy,
            "cudaMemcpyAsync": self._copy,
            "cudaMemset": self._fill,
            "cudaMemsetAsync": self._fill,
            "cudaStreamIsCapturing": _giving(0, c_int, 1),
        }.get(name)

    def _library_function(self, name):
        if name.endswith("Create"):
            return _giving(1, c_size_t, 0)
        if name.endswith(("GetProperty", "GetVersion")):
            return _giving(12, c_int, 1)
        if name.endswith("_bufferSize") and "DnX" in name:
            return _giving(1, c_size_t, -2, -1)
        if _BOOKKEEPING.search(name):
            return None
        leading = _LEADING.get(re.sub(r"^cublas.", "", name), ())

        def routine(*args):
            self._launch()
            if name.endswith("getrsBatched"):  # Its status alone is written on the host.
                _giving(0, c_int, -2)(*args)
            return _INVALID_VALUE if any(c_int(args[i]).value < 1 for i in leading) else 0

        return routine

    def _replace(self, module, choose):
        table = importlib.import_module(module).__pyx_capi__
        for name, capsule in table.items():
            signature = _capsule_name(capsule)
            if not signature.startswith(b"char"):  # The texts of errors stay.
                table[name] = self._capsule_of(choose(name), signature)

    def _capsule_of(self, func, signature):
        # Every argument that is read is an integer or a pointer, and fills a register.
        prototype = ctypes.PYFUNCTYPE(c_int, *[c_size_t] * (signature.count(b",") + 1))
        callback = prototype(lambda *args: (func and func(*args)) or 0)
        self._kept += [callback, signature]
        return _capsule(ctypes.cast(callback, c_void_p), signature, None)

    def _cufft(self, cupy):
        """Return CuPy's plans anew, as they are linked to cuFFT without a table."""
        kinds = {"C2C": "F", "R2C": "F", "C2R": "f", "Z2Z": "D", "D2Z": "D", "Z2D": "d"}

        class Plan1d:
            fft = self._launch

            def __init__(self, length, kind, batch, devices):
                self.length = length // 2 + 1 if kind in ("R2C", "D2Z") else length
                self.dtype = kinds[kind]

            def get_output_array(self, a):
                return cupy.empty((*a.shape[:-1], self.length), self.dtype)

        Plan1d._create = Plan1d
        constants = {f"CUFFT_{name}": name for name in (*kinds, "FORWARD", "INVERSE")}
        return SimpleNamespace(Plan1d=Plan1d, PlanNd=(), get_current_plan=lambda: None, **constants)

    def plug_in(self):
        """Import CuPy, to run on this card."""
        os.environ["CUPY_ACCELERATORS"] = ""  # CUB is linked to a runtime of its own.
        for module in ("cyruntime", "cydriver"):
            self._replace(f"cuda.bindings.{module}", self._cuda_function)
        for module in ("cycublas", "cycusolver", "cycusolverDn"):
            self._replace(f"nvmath.bindings.{module}", self._library_function)
        importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib = lambda name: None
        cupy = importlib.import_module("cupy")
        cuda = cupy.cuda
        cuda.cufft, cupy.fft._fft.get_plan_cache = self._cufft(cupy), dict
        uncompiled = cuda.function.Module()
        uncompiled.load(b"")
        cuda.compiler._compile_module_with_cache = lambda *args, **kwargs: uncompiled
        thrust = importlib.import_module("cupy.cuda.thrust")
        thrust.sort = thrust.argsort = thrust.lexsort = self._launch

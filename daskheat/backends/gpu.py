"""Finding out whether this process has a GPU."""

import importlib
from types import ModuleType


def require_gpu() -> ModuleType:
    """Return ``cupy``, or say what this process lacks."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise ImportError(
            "GPU chunks need CuPy, which cannot be imported here; install daskheat[gpu-cuda12] "
            "or daskheat[gpu-cuda13], to match the CUDA driver, or compute on workers that have it"
        ) from error
    if not cupy.cuda.is_available():
        raise RuntimeError(
            "CuPy finds no GPU in this process; check nvidia-smi and CUDA_VISIBLE_DEVICES. "
            "From a login node, compute with a distributed.Client whose workers all have a GPU "
            "(see docs/gpu.md)"
        )
    return cupy


def find_gpu() -> ModuleType | None:
    """Return ``cupy`` if this process can use it."""
    try:
        return require_gpu()
    except (ImportError, RuntimeError):
        return None

"""The FFTs of SciPy and of CuPy, which have NumPy's signatures."""

from typing import Any

from daskheat.backends.chunks import Chunk, namespace, on_host


def _scipy_fft() -> Any:
    import scipy.fft  # It would add to the time of importing daskheat.

    return scipy.fft


def fft_library(chunk: Chunk) -> Any:
    """Return the module that transforms chunks of this type."""
    return _scipy_fft() if on_host(chunk) else namespace(chunk).fft


def fast_length(length: int) -> int:
    """Return the first length from this one on whose only prime factors are 2, 3 and 5."""
    return int(_scipy_fft().next_fast_len(length, real=True))

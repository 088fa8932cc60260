"""NumPy's discrete Fourier transforms, along chunked axes too."""

from daskheat.fft._api import (
    fft,
    fft2,
    fftn,
    ifft,
    ifft2,
    ifftn,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

__all__ = ["fft", "fft2", "fftn", "ifft", "ifft2", "ifftn"]
__all__ += ["irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftn"]


def __dir__() -> list[str]:
    return __all__

"""Estimators in scikit-learn's style: `PCA` and `DMD`. They need the ``decomposition`` extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from daskheat.decomposition._dmd import DMD
    from daskheat.decomposition._pca import PCA

__all__ = ["DMD", "PCA"]


def __getattr__(name: str) -> Any:
    # The EOFs of the xarray accessor live in this package too, and need no scikit-learn.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"._{name.lower()}", __name__), name)


def __dir__() -> list[str]:
    return __all__

"""The part of ``cupyx.scipy.sparse`` that daskheat uses: SciPy's matrices, with device arrays."""

import operator

import numpy as np
import scipy.sparse

from tests.support.standin.array import DeviceArray

#: Each is an attribute of CuPy's own class of that format, or of all three.
FIELDS = {"csr": "data indices indptr", "csc": "data indices indptr", "coo": "data row col"}
METHODS = "copy diagonal sum_duplicates toarray tocoo tocsr"
FACTS = "T dtype format has_canonical_format ndim shape"


def _bare(value):
    if isinstance(value, spmatrix | DeviceArray):
        return value._values
    if isinstance(value, np.ndarray) or scipy.sparse.issparse(value):
        raise TypeError("a host array was mixed with a sparse matrix on the device")
    return type(value)(map(_bare, value)) if type(value) in (list, tuple) else value


def _wrapped(value):
    if scipy.sparse.issparse(value):
        return spmatrix(value)
    return DeviceArray(value) if isinstance(value, np.ndarray) else value


def _offered(func):
    return lambda *args, **kwargs: _wrapped(func(*map(_bare, args), **kwargs))


class spmatrix:
    """A matrix of any format. Tests upload one of SciPy's with this."""

    __array_priority__ = 101

    def __init__(self, values):
        if values.dtype.char not in "?fdFD":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
        self._values = values

    @property
    def nnz(self):
        return self._values.nnz

    def __getattr__(self, name):
        if name in METHODS.split():
            return _offered(getattr(self._values, name))
        if name[0] != "_" and name in f"{FACTS} {FIELDS[self._values.format]}".split():
            return _wrapped(getattr(self._values, name))
        raise AttributeError(name)

    __add__, __sub__ = _offered(operator.add), _offered(operator.sub)
    __matmul__, __getitem__ = _offered(operator.matmul), _offered(operator.getitem)


FUNCTIONS = {
    name: _offered(getattr(scipy.sparse, name))
    for name in ("coo_matrix", "csr_matrix", "hstack", "vstack")
}

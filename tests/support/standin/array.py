"""The stand-in's array, and the wrapping that makes a device function of one of NumPy's."""

import operator
from functools import reduce
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.support import cupy_surface as surface
from tests.support.standin import subnormals
from tests.support.standin.calls import observed

xp = ModuleType("standin")


def to_host(array):
    """Return a NumPy copy of a `DeviceArray`."""
    return array._values.copy()


def _unwrap(value, allow_host=False):
    if isinstance(value, DeviceArray):
        return value._values
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError("a NumPy array was mixed with device arrays; upload it with xp.asarray")
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, allow_host) for item in value)
    return value


def _wrap(value, order="K"):
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value, order=order))
    if isinstance(value, list | tuple):
        items = [_wrap(item, order) for item in value]
        return items if isinstance(value, list) else tuple(items)  # No named fields.
    return value


def offer(func, path, keywords=None, allow_host=False, accepts=None):
    """Make CuPy's function ``path`` of NumPy's ``func``, with only CuPy's ``keywords``.

    ``accepts`` refuses the operands that NumPy would convert or broadcast, and CuPy does not.
    """
    run = subnormals.as_compiled(func, path)
    # Whatever the layout of their operands, CuPy's kernels write in row-major order.
    order = "K" if path.rpartition(".")[2] in surface.VIEWS | surface.OWN_ORDER else "C"
    keywords = None if keywords is None else frozenset(keywords)

    def offered(*args, **kwargs):
        if keywords is not None and not keywords.issuperset(kwargs):
            raise TypeError(f"{path} takes no keyword {sorted(set(kwargs) - keywords)}")
        if accepts and not accepts(*args):
            raise TypeError(f"{path} does not take these operands")
        bare = {key: _unwrap(value, allow_host) for key, value in kwargs.items()}
        # An upload is cast on the host.
        call = func if allow_host and not (args and isinstance(args[0], DeviceArray)) else run
        with np.errstate(all="ignore"):  # A GPU raises no floating-point warnings.
            result = call(*_unwrap(args, allow_host), **bare)
        for given in (*args, *kwargs.values()):
            if isinstance(given, DeviceArray) and given._values is result:
                return given
        return _wrap(result, order)

    return observed(path)(offered)


def _is_operand(value):
    return isinstance(value, DeviceArray | np.ndarray | np.generic | int | float | complex)


class Ufunc:
    def __init__(self, ufunc):
        self._ufunc = ufunc
        self.__name__ = ufunc.__name__
        path, keywords = f"cupy.{self.__name__}", ("out", "dtype", "casting")
        self._call = offer(ufunc, path, keywords)
        self.outer = offer(ufunc.outer, f"{path}.outer", keywords)

    def __call__(self, *args, **kwargs):
        for operand in args[: self._ufunc.nin]:
            if not _is_operand(operand):
                raise TypeError(f"Unsupported type {type(operand)}")
        return self._call(*args, **kwargs)

    def __getattr__(self, method):
        if method not in surface.UFUNC_METHODS:
            raise AttributeError(method)
        if self.__name__ not in surface.UFUNC_METHODS[method]:
            raise NotImplementedError(f"CuPy has no {self.__name__}.{method}")
        keywords = ("axis", "dtype", "out", "keepdims")
        return offer(getattr(self._ufunc, method), f"cupy.{self.__name__}.{method}", keywords)

    def __reduce__(self):
        return Ufunc, (self._ufunc,)


class DeviceArray:
    """An array that behaves as ``cupy.ndarray`` does."""

    __slots__ = ("__weakref__", "_values")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, values):
        if values.dtype.char not in "?bBhHiIlLqQefdFD":
            raise ValueError(f"Unsupported dtype {values.dtype}")
        self._values = values

    def __array_namespace__(self, api_version=None):
        return xp

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array was converted to NumPy")

    get = tobytes = __array__

    @observed("cupy.ndarray.tolist")
    def tolist(self):
        # Counts that plan further tasks may come back, but no values.
        return self._values.tolist() if self.dtype.kind in "iu" else self.__array__()

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if not hasattr(xp, ufunc.__name__) or not all(map(_is_operand, inputs)):
            return NotImplemented
        if len(kwargs.get("out", ())) == 1:
            (kwargs["out"],) = kwargs["out"]
        return getattr(getattr(xp, ufunc.__name__), method)(*inputs, **kwargs)

    def __array_function__(self, func, types, args, kwargs):
        if not all(issubclass(kind, DeviceArray | np.ndarray) for kind in types):
            return NotImplemented
        try:
            offered = reduce(getattr, [*func.__module__.split(".")[1:], func.__name__], xp)
        except AttributeError:
            return NotImplemented
        return offered(*args, **kwargs)

    @observed("cupy.ndarray.__getitem__")
    def __getitem__(self, key):
        key = _unwrap(key, allow_host=True)
        key = key if isinstance(key, tuple) else (key,)
        # One element is a 0-d view, not a scalar.
        if not any(part is Ellipsis for part in key):
            key = (*key, ...)
        picked = self._values[key]
        if any(isinstance(part, np.ndarray | list) for part in key):
            picked = np.asarray(picked, order="C")
        return DeviceArray(picked)

    @observed("cupy.ndarray.__setitem__")
    def __setitem__(self, key, value):
        if isinstance(value, list | tuple):
            raise TypeError("a list was assigned to a device array; upload it with xp.asarray")
        with np.errstate(all="ignore"):
            value = subnormals.as_stored(_unwrap(value), self.dtype)
            self._values[_unwrap(key, allow_host=True)] = value

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self):
        return DeviceArray, (self._values.copy(order="K"),)

    def __repr__(self):
        return f"Device{self._values!r}"

    def __format__(self, spec):
        return format(self._values, spec)

    @observed("cupy.ndarray.take")
    def take(self, indices, axis=None, out=None):
        indices = _unwrap(indices, allow_host=True)
        return _wrap(self._values.take(indices, axis, _unwrap(out)))

    def __dlpack__(self, **options):
        return self._values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._values.__dlpack_device__()

    @observed("cupy.ndarray.item")
    def item(self):
        return self._values.item()

    @property
    def flags(self):
        names = ("c_contiguous", "f_contiguous", "owndata", "fnc", "forc")
        return SimpleNamespace(**{name: getattr(self._values.flags, name) for name in names})

    @property
    def base(self):
        base = self._values.base
        return DeviceArray(base) if isinstance(base, np.ndarray) else None


def _operator(ufunc, reflected=False, in_place=False):
    call = Ufunc(ufunc)

    def apply(self, other):
        if not _is_operand(other):
            return NotImplemented
        if in_place:
            return call(self, other, out=self)
        return call(other, self) if reflected else call(self, other)

    return apply


def _part(name):
    def write(self, value):
        getattr(self, name)[...] = value

    return property(lambda self: _wrap(getattr(self._values, name)), write)


def _array_members():
    for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"):
        yield name, property(operator.attrgetter(f"_values.{name}"))
    for name in ("T", "mT", "real", "imag"):
        yield name, _part(name)
    for name, keywords in surface.METHODS.items():
        yield name, offer(getattr(np.ndarray, name), f"cupy.ndarray.{name}", keywords)
    yield "__len__", lambda self: len(self._values)
    for kind in (bool, int, float, complex):
        yield f"__{kind.__name__}__", lambda self, kind=kind: kind(self.item())
    unary = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
    for name, ufunc in unary.items():
        yield f"__{name}__", offer(ufunc, f"cupy.{ufunc.__name__}")
    comparisons = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
    for name, ufunc in (comparisons | {"gt": np.greater, "ge": np.greater_equal}).items():
        yield f"__{name}__", _operator(ufunc)
    arithmetic = {
        "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
        "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
        "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
        "lshift": np.left_shift, "rshift": np.right_shift,
    }  # fmt: skip
    for name, ufunc in arithmetic.items():
        yield f"__{name}__", _operator(ufunc)
        yield f"__r{name}__", _operator(ufunc, reflected=True)
        if name != "matmul":
            yield f"__i{name}__", _operator(ufunc, in_place=True)


for _name, _member in _array_members():
    setattr(DeviceArray, _name, _member)

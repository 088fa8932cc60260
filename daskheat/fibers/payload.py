"""A reference to one value of a tensor in memory."""

import operator
from collections.abc import Callable
from numbers import Number
from typing import Any, Self

import numpy as np


def _computing(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: op(self.value, *map(value_of, others))


def _operators(op: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    """Return the plain, the reflected and the in-place method for ``op``."""

    def in_place(self: "Payload", other: Any) -> "Payload":
        self.value = op(self.value, value_of(other))
        return self

    return _computing(op), _computing(lambda a, b: op(b, a)), in_place


class Payload:
    """A reference to a number, which compares and computes like that number.

    ``ref += v`` and the other in-place operators change it, and ``ref <<= v`` assigns to it.

    Parameters
    ----------
    value : number

    See Also
    --------
    Fiber : ``z << a`` yields references into ``z``.

    Examples
    --------
    >>> from daskheat.fibers import Tensor
    >>> total = Tensor([]).root()
    >>> total += 3
    >>> total, total * 2, total == 3
    (Payload(3), 6, True)
    """

    __slots__ = ("_stored", "_value")

    def __init__(self, value: Any = 0) -> None:
        self.value = value

    @classmethod
    def _vacant(cls, default: Any) -> Self:
        """Return a reference to a cell that counts as stored only once it is written."""
        reference = cls(default)
        reference._stored = False
        return reference

    @property
    def value(self) -> Any:
        """The number."""
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        self._value, self._stored = as_number(value), True

    def __repr__(self) -> str:
        return f"Payload({self.value!r})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.value, dtype)

    def __ilshift__(self, value: Any) -> Self:
        self.value = value
        return self

    __add__, __radd__, __iadd__ = _operators(operator.add)
    __sub__, __rsub__, __isub__ = _operators(operator.sub)
    __mul__, __rmul__, __imul__ = _operators(operator.mul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__, __imod__ = _operators(operator.mod)
    __pow__, __rpow__, __ipow__ = _operators(operator.pow)
    __and__, __rand__, __iand__ = _operators(operator.and_)
    __or__, __ror__, __ior__ = _operators(operator.or_)
    __xor__, __rxor__, __ixor__ = _operators(operator.xor)
    __eq__, __ne__ = _computing(operator.eq), _computing(operator.ne)
    __lt__, __le__ = _computing(operator.lt), _computing(operator.le)
    __gt__, __ge__ = _computing(operator.gt), _computing(operator.ge)
    __neg__, __pos__, __abs__ = _computing(operator.neg), _computing(operator.pos), _computing(abs)
    __bool__, __int__, __index__ = _computing(bool), _computing(int), _computing(operator.index)
    __float__, __complex__, __round__ = _computing(float), _computing(complex), _computing(round)
    __str__, __format__ = _computing(str), _computing(format)


def value_of(payload: Any) -> Any:
    """Return what a reference refers to, and anything else as it is."""
    return payload.value if isinstance(payload, Payload) else payload


def as_number(value: Any) -> Any:
    """Return a number, or the one that a reference refers to."""
    if not isinstance(value := value_of(value), Number | np.bool_):
        raise TypeError(f"a value must be a number, got {value!r}")
    return value


def needs_unsigned(numbers: list[Any]) -> bool:
    """Tell whether these are integers that reach past int64, which NumPy may round to floats."""
    return all(isinstance(n, int) for n in numbers) and 2**63 <= max(numbers, default=0) < 2**64

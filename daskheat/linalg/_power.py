"""Powers of a matrix, by repeated squaring."""

from typing import Any

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_int
from daskheat.core.kinds import keeps_kind
from daskheat.linalg._lu.api import inv
from daskheat.linalg._matmul import matmul
from daskheat.linalg._matrix.identity import identity_like
from daskheat.linalg._matrix.operands import as_square


@keeps_kind
def matrix_power(a: Any, n: int) -> Array:
    """Return a square matrix, or each of a batch, to the integer power ``n``.

    It takes at most ``2 log₂|n|`` calls of `matmul`. A negative power is a power of `inv`, and
    has its dtype and errors. Otherwise integers stay integers.

    Examples
    --------
    >>> import daskheat as dh
    >>> dh.linalg.matrix_power([[1, 1], [1, 0]], 10).compute()
    array([[89, 55],
           [55, 34]])
    """
    a, n = as_square(a), as_int(n, "n")
    if not n:
        return identity_like(a)
    base = inv(a) if n < 0 else a
    power = base.copy()
    for bit in f"{abs(n):b}"[1:]:
        power = matmul(power, power)
        power = matmul(power, base) if bit == "1" else power
    return power

"""SIMD registers for numba's loops. Import this only where one is about to run.

numba keeps a short running sum of vectors in memory, since it cannot rule out that arrays overlap.
A value of these types stays in registers. LLVM maps it to the widest ones that the CPU has.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core.cgutils import get_item_pointer
from numba.extending import models, register_model

#: Two AVX-512 registers. With one the products took a third longer, and with four up to twice as
#: long, as the vectors then fall out of the cache.
LANE_BYTES = 128
# numba supplies the first argument of each such function, which its annotations do not say.
intrinsic: Any = extending.intrinsic


class _Lanes(types.Type):
    """`LANE_BYTES` of floating-point numbers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 8 * LANE_BYTES // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        number = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(number, lanes.count))


def _row_pointer(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    panel = context.make_array(kinds[0])(context, builder, values[0])
    row = context.cast(builder, values[1], kinds[1], types.intp)
    first = get_item_pointer(context, builder, kinds[0], panel, [row, row.type(0)])
    return builder.bitcast(first, context.get_value_type(_Lanes(kinds[0].dtype)).as_pointer())


@intrinsic
def zeros(_: Any, panel: Any) -> Any:
    """Return a row of zeros for a ``panel``, which is a matrix with rows of `LANE_BYTES`."""

    def build(context: Any, _builder: Any, signature: Any, _values: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return _Lanes(panel.dtype)(panel), build


@intrinsic
def load(_: Any, panel: Any, row: Any) -> Any:
    """Return ``panel[row]``."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature.args, values), align=4)

    return _Lanes(panel.dtype)(panel, row), build


@intrinsic
def store(_: Any, panel: Any, row: Any, lanes: Any) -> Any:
    """Set ``panel[row]``."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _row_pointer(context, builder, signature.args, values), align=4)

    return types.void(panel, row, lanes), build


@intrinsic
def axpy(_: Any, a: Any, x: Any, y: Any) -> Any:
    """Return ``a * x + y`` for a number ``a``, which is first cast to the dtype of ``x``."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number, place = context.cast(builder, values[0], a, x.dtype), ir.IntType(32)
        first = builder.insert_element(values[1], number, place(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(place, x.count)(None))
        product = builder.fmul(factors, values[1], flags=["contract"])
        return builder.fadd(product, values[2], flags=["contract"])

    return x(a, x, y), build

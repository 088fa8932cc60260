import inspect

import dask.array as da
import pytest

import daskheat as dh
from daskheat.interop.accessor import HeatAccessor, as_method

X = da.ones((6, 4), chunks=(2, 4))
METHODS = [name for name in dir(X.heat) if not name.startswith("_")]


def test_methods_give_what_the_functions_give():
    assert X.heat.resplit(1, parts=2).name == dh.resplit(X, 1, 2).name
    assert X.heat.redistribute(0, [1, 5]).heat.balance().chunks == ((3, 3), (4,))
    assert X.heat.lshape_map().tolist() == [[2, 4]] * 3
    assert X.heat.unfold(0, 3).name == dh.unfold(X, 0, 3).name
    assert X.heat.qr("r").name == dh.linalg.qr(X, "r").name
    assert "split_axis" in repr(X.heat)


@pytest.mark.parametrize("name", METHODS)
def test_help_is_that_of_the_function(name):
    method = getattr(X.heat, name)
    function = next(getattr(x, name) for x in (dh.fft, dh, dh.linalg) if hasattr(x, name))
    assert method.__doc__ == function.__doc__
    parameters = inspect.signature(function).parameters.values()
    expected = [parameter for parameter in parameters if parameter.name not in ("x", "a", "A", "w")]
    assert list(inspect.signature(method).parameters.values()) == expected


def test_the_array_need_not_come_first():
    def apply(func, x, depth=0, *, steps=1):
        return func, x.name, depth, steps

    class Extended(HeatAccessor):
        method = as_method(apply, position=1)

    method = Extended(X).method
    assert str(inspect.signature(method)) == "(func, depth=0, *, steps=1)"
    assert method(abs, 2, steps=3) == method(func=abs, depth=2, steps=3) == (abs, X.name, 2, 3)
    with pytest.raises(TypeError, match="multiple values"):
        method(abs, x=X)

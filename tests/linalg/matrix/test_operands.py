"""What every function of a matrix refuses at the call."""

import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator

from daskheat import linalg

OF_TWO = {"cg", "lstsq", "matmul", "regress", "solve", "solve_triangular"}


@pytest.mark.parametrize("name", [x for x in linalg.__all__ if x.islower()])
def test_a_linear_operator_is_refused_at_the_call(name):
    a = np.eye(3)
    operator = aslinearoperator(a)
    for operands in [(operator, a), (a, operator)] if name in OF_TWO else [(operator,)]:
        with pytest.raises(TypeError, match="LinearOperator has no entries"):
            getattr(linalg, name)(*operands, *[2] * (name == "matrix_power"))

import dask.array as da
import numpy as np
from dask.array.utils import assert_eq

import daskheat as dh
from tests.support.matrices import chunk_size
from tests.support.strategies import random_data


def test_results_that_share_tasks_combine_into_a_valid_graph():
    def combined(linalg, a):
        q, r = linalg.qr(a)
        u, s, vh = linalg.svd(a)
        solutions = linalg.solve(a, a.T) * linalg.det(a) + linalg.inv(a) + linalg.lstsq(a, a.T)[0]
        return q @ r + u * s @ vh + solutions + linalg.slogdet(a)[1]

    a = random_data((20, 20)) / 3
    with chunk_size("1KiB"):
        assert_eq(combined(dh.linalg, da.from_array(a, 7)), combined(np.linalg, a))

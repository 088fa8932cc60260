"""Each error's advice, followed."""

import dask.array as da
import numpy as np
import pytest
import sparse

from daskheat.fibers import Tensor
from daskheat.fibers.files import writer

DENSE = np.array([[1, 0], [2, 3]])
A = Tensor.from_array(DENSE, ["M", "K"])
CUBE = Tensor.from_array(np.ones((1, 1, 1, 2)), list("LMNK")).flatten_ranks(1, 2)
HALOS = A.split_uniform(1, pre_halo=1, relative_coords=True)
MASKED = np.ma.masked_equal(DENSE, 0)
FILLED = sparse.COO.from_numpy(DENSE, fill_value=3)


def column_sums(x, **options):
    return Tensor.from_array(x, ["M", "K"], **options).sum("M")


@pytest.mark.parametrize(
    ("wrong", "advice", "right", "total"),
    [
        (lambda: A & A.sum("M"), "sum over", lambda: A.sum("M") & A.sum("M"), 6),
        (lambda: A & A.sum("M"), r"use \+ or \*", lambda: A * A.sum("M"), 18),
        (
            lambda: A | A.flatten_ranks(),
            "unflatten_ranks",
            lambda: A | A.flatten_ranks().unflatten_ranks(),
            6,
        ),
        (
            lambda: CUBE.split_uniform(1, 1),
            r"unflatten_ranks\(1, 2\)",
            lambda: CUBE.unflatten_ranks(1, 2).split_uniform(1, 1),
            2,
        ),
        (lambda: A.with_rank_ids(["M", "M.0"]) / 2, r"\['M.0'\].*with_rank_ids", lambda: A / 2, 6),
        (
            lambda: A.split_nonuniform([1]),
            "begin starts with 0",
            lambda: A.split_nonuniform([0, 1]),
            6,
        ),
        (
            lambda: HALOS.swap_ranks().split_nonuniform([0]),
            "use split_uniform",
            lambda: HALOS.swap_ranks().split_uniform(2),
            7,
        ),
        (
            lambda: column_sums(MASKED),
            r"dask.array.ma.filled\(x, 0\)",
            lambda: column_sums(da.ma.filled(MASKED, 0)),
            6,
        ),
        (
            lambda: column_sums(FILLED, default=0),
            "pass default=3",
            lambda: column_sums(FILLED, default=3),
            6,
        ),
    ],
)
def test_the_advice_leads_to_a_result(wrong, advice, right, total):
    with pytest.raises((TypeError, ValueError), match=advice):
        wrong()
    assert right().sum().items() == [((), total)]


def test_a_tensor_too_large_for_a_file_can_be_saved_as_advised(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MOST_BYTES", 20)
    with pytest.raises(ValueError, match=r"sparse\.save_npz\(path, t\.data\.compute\(\)\)"):
        A.to_yaml(tmp_path / "a.yaml")
    sparse.save_npz(tmp_path / "a.npz", A.data.compute())
    assert Tensor.from_array(sparse.load_npz(tmp_path / "a.npz"), A.rank_ids) == A

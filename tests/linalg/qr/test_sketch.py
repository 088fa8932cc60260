"""Tall matrices get Q from products alone, whatever their condition, and as well as LAPACK."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from daskheat.backends import host
from tests.support.matrices import assert_is_qr, roundoff, with_condition
from tests.support.spies import calls_to
from tests.support.strategies import random_data, seeds

dtypes = st.sampled_from(["float32", "float64", "complex64", "complex128"])


def few_rows(a, rng):
    return a * (rng.permutation(len(a)) < a.shape[1] + 2)[:, None]


def one_period(a, _):
    """The rows that matter all fall on one row of the sketch."""
    return a * np.where(np.arange(len(a)) % (8 * a.shape[1]), 1e-9, 1)[:, None]


HARD = {
    "correlated": lambda a, rng: with_condition(a.shape, 10 ** rng.uniform(1, 18), a.dtype),
    "graded columns": lambda a, rng: a * 10 ** rng.uniform(-12, 12, a.shape[1]),
    "graded rows": lambda a, rng: a * 10 ** rng.uniform(-12, 12, (len(a), 1)),
    "offset": lambda a, rng: a + 10 ** rng.uniform(0, 9),
    "repeated columns": lambda a, rng: a[:, rng.integers(a.shape[1], size=a.shape[1])],
    "zero columns": lambda a, rng: a * (rng.random(a.shape[1]) < 0.8),
    "powers": lambda a, _: np.vander(np.linspace(0, 1, len(a)), a.shape[1]),
    "few rows": few_rows,
    "one period": one_period,
}


@pytest.mark.parametrize("kind", HARD)
@settings(max_examples=8)
@given(st.integers(16, 24), st.integers(32, 60), dtypes, seeds)
def test_hard_matrices(device, kind, n, aspect, dtype, seed):
    plain = random_data((aspect * n + seed % 7, n), dtype, seed)
    a = HARD[kind](plain, np.random.default_rng(seed)).astype(dtype)
    q, r = device.compute_all(*dh.linalg.qr(device.array(a)))
    assert_is_qr(a, q, r)
    # Householder's QR is accurate in each column, however small.
    errors, sizes = (
        np.linalg.norm(x, axis=0) for x in (q.astype(complex) @ r - a, a.astype(complex))
    )
    assert (errors <= 10 * n * roundoff(dtype) * sizes).all()


@pytest.mark.parametrize("condition", [1, 1e7, 1e12])
def test_no_reflector_is_as_tall_as_the_matrix(condition, monkeypatch):
    a, reflected = with_condition((4000, 32), condition), calls_to(monkeypatch, host, "householder")
    assert_is_qr(a, *dask.compute(*dh.linalg.qr(da.from_array(a, (2000, -1)))))
    assert all(len(tile) <= 2 * 32 for (tile,) in reflected)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_leaves_earlier_columns_clean(device, bad):
    a = random_data((1000, 16))
    a[700, 9] = bad
    q, r = device.compute_all(*dh.linalg.qr(device.array(a)))
    assert_is_qr(a[:, :9], q[:, :9], r[:9, :9])
    assert np.isnan(q[:, 9:]).all()

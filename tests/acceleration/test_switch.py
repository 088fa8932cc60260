import os
import pickle
import subprocess
import sys

import cloudpickle
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import daskheat as dh
from tests.support.graphs import no_compute
from tests.support.strategies import random_data

A = random_data((140, 140))
X = da.from_array(A, 50)


def everything():
    owners = [da, da.Array, da.linalg, da.fft, da.routines, np, np.linalg, np.fft]
    return [dict(vars(owner)) for owner in owners]


def is_on():
    return hasattr(da.linalg.qr, "daskheat_handler")


def test_leaving_restores_what_was_there():
    before = everything()
    with pytest.raises(KeyError), dh.accelerate():  # noqa: PT012
        inside = everything()
        with dh.accelerate():
            dh.accelerate()
            assert everything() == inside != before
        assert everything() == inside
        raise KeyError
    assert everything() == before


def test_a_call_holds_past_a_later_block():
    switch = dh.accelerate()
    with switch:
        with dh.accelerate():
            pass
        assert is_on()
    assert not is_on()
    with switch:
        assert is_on()
    assert not is_on()


def test_a_name_imported_meanwhile_follows_the_switch_and_pickles():
    with dh.accelerate():
        qr, fft = da.linalg.qr, cloudpickle.loads(cloudpickle.dumps(da.fft.fft))
        assert pickle.loads(pickle.dumps(qr)) is qr
        assert qr(X)[0].shape == fft(X).shape == A.shape
    with pytest.raises(NotImplementedError):
        qr(X)


@pytest.mark.parametrize(
    "product", [lambda a, b: a @ b, lambda a, b: da.matmul(a, b), np.matmul, np.linalg.matmul]
)
def test_every_spelling_of_a_product(product, routes):
    assert product(X, X).name == dh.linalg.matmul(X, X).name
    da.assert_eq(product(A, X), A @ A)
    assert routes() == ["daskheat"] * 2


def test_a_product_with_the_own_transpose_is_a_gram_matrix(routes):
    assert (X.T @ X).name == dh.linalg.gram(X).name
    da.assert_eq(X @ X.T, A @ A.T)
    da.assert_eq(X.T @ (X + 1), A.T @ (A + 1))
    z = X * (1 + 2j)
    da.assert_eq(z.T @ z, (1 + 2j) ** 2 * A.T @ A)


def test_other_arrays_keep_their_turn(routes):
    assert type(np.linalg.inv(A)) is np.ndarray
    assert X.__matmul__(xr.DataArray(A)) is NotImplemented
    da.assert_eq(np.sum(X), A.sum())
    assert routes() == []


@pytest.mark.parametrize(
    "call",
    [
        lambda: (masked := da.ma.masked_less(X, 0)) @ masked,
        lambda: np.linalg.norm(da.ma.masked_less(X, 0)),
        lambda: np.fft.fft(X.rechunk({1: -1})[X[:, 0] > 0]),
        lambda: da.linalg.inv(X.rechunk(70).astype("float16")),
        lambda: da.linalg.qr(X[:100, :5])[0],
        lambda: X[:, :5] @ A[:5],
        lambda: X.astype("uint8") @ (X > 0),
    ],
)
def test_what_daskheat_refuses_or_would_not_speed_up_is_dasks_own_result(call, request):
    with np.testing.suppress_warnings() as warnings:
        warnings.filter(DeprecationWarning)
        expected = call().name
        routes = request.getfixturevalue("routes")
        assert call().name == expected
    assert routes() == ["Dask"]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: np.linalg.solve(X[:5], X), np.linalg.LinAlgError),
        (lambda: np.linalg.det(X[:5]), np.linalg.LinAlgError),
        (lambda: np.linalg.eigh(X, "Z"), ValueError),
        (lambda: np.linalg.qr(X, "whole"), ValueError),
        (lambda: np.linalg.inv(X, lower=True), TypeError),
        (lambda: np.convolve(X[0], [1], "half"), ValueError),
        (lambda: np.fft.fft(X, axis=2), IndexError),
        (lambda: da.fft.fft2(X, axes=(0, 0)), ValueError),
        (lambda: da.linalg.solve(X, X, assume_a="odd"), ValueError),
        (lambda: da.linalg.svd(X, full_matrices=True), (NotImplementedError, TypeError)),
        (lambda: da.linalg.cholesky(X, upper=True), TypeError),
        (lambda: X @ X[:7], ValueError),
    ],
)
def test_an_error_in_the_arguments_stays_one(call, error, routes):
    with no_compute(), pytest.raises(error):
        call()


def test_an_error_for_small_operands_names_their_true_lengths(routes):
    with pytest.raises(ValueError, match="size 9 is different from 7"):
        np.linalg.solve(X[:7, :7], X[:9, :2])


def test_svd_compressed_gains_though_it_was_imported_before(request):
    compressed, tall = da.linalg.svd_compressed, da.from_array(random_data((600, 30)), (50, 30))
    expected = compressed(tall, 3, seed=0)
    routes = request.getfixturevalue("routes")
    for ours, theirs in zip(compressed(tall, 3, seed=0), expected, strict=True):
        da.assert_eq(ours, theirs)
    assert "daskheat" in routes()


def test_on_workers(client, routes):
    found = [
        np.linalg.solve(X, X),
        np.linalg.solve(X[:9, :9], A[:9, :9]),
        np.linalg.svd(X[:, :3]).U,
    ]
    for x in client.gather(client.compute(found)):
        np.testing.assert_allclose(x.T @ x, np.eye(len(x)), atol=1e-11)


_OTHER_KINDS = """
import numpy as np, {module} as da, daskheat as dh
a = np.random.default_rng(0).normal(size=(140, 140))
x = da.from_array(a, chunks=50)
with dh.accelerate():
    found = [np.linalg.solve(x, x), np.linalg.inv(x[:3, :3]), np.linalg.norm(x), x @ x, a @ x]
    found += [np.linalg.svd(x[:, :3]).U[:, 3:].T @ x[:, :3], np.linalg.lstsq(x[:, :3], x[:, 0])[1]]
    found += [np.linalg.pinv(x), np.linalg.matrix_rank(x), np.linalg.cond(x, 1)]
expected = [np.eye(140), np.linalg.inv(a[:3, :3]), np.linalg.norm(a), a @ a, a @ a, 0, 0]
expected += [np.linalg.pinv(a), 140, np.linalg.cond(a, 1)]
for ours, theirs in zip(found, expected, strict=True):
    assert type(ours) is type(x)
    np.testing.assert_allclose(ours.compute(), theirs, atol=1e-10)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("module", "planning"), [("dask.array", "True"), ("dask_array", "False")])
def test_other_kinds_of_dask_array(module, planning):
    settings = {**os.environ, "DASK_ARRAY__QUERY_PLANNING": planning}
    code = _OTHER_KINDS.format(module=module)
    run = subprocess.run([sys.executable, "-c", code], env=settings, capture_output=True, text=True)
    assert not run.returncode, run.stderr

"""`DMD` on linear systems whose eigenvalues are known."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from distributed import futures_of
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat.decomposition import DMD
from tests.support.graphs import no_compute
from tests.support.matrices import chunk_size
from tests.support.strategies import FLOAT_DTYPES, chunkings, random_data, seeds

VALUES = np.array([0.98 * np.exp(0.4j), 0.98 * np.exp(-0.4j), -0.9, 0.7])
TURN = np.array([[VALUES[0].real, -VALUES[0].imag], [VALUES[0].imag, VALUES[0].real]])


def simulate(n, count, dtype="d", seed=0, inputs=0):
    """Return snapshots, A, B and the inputs of a system that has `VALUES` in a random subspace."""
    basis = np.linalg.qr(random_data((n, 4), np.result_type(dtype, float), seed)).Q
    a = basis @ scipy.linalg.block_diag(TURN, -0.9, 0.7) @ basis.conj().T
    b, control = basis @ random_data((4, inputs), seed=1), random_data((inputs, count), seed=2)
    x = [basis.sum(axis=1)]
    for column in control.T[:-1]:
        x.append(a @ x[-1] + b @ column)
    return np.transpose(x).astype(dtype), a, b, control


@settings(max_examples=12)
@given(
    st.data(), st.sampled_from([4, 9, 40]), st.sampled_from(FLOAT_DTYPES), st.integers(0, 2), seeds
)
def test_any_chunks(device, data, n, dtype, inputs, seed):
    x, a, b, control = simulate(n, 25, dtype, seed, inputs)
    lazy, tolerance = device.array(x, data.draw(chunkings(x.shape, 2))), 300 * np.finfo(dtype).eps
    dmd = DMD().fit(lazy[:, :20], control[:, :19] if inputs else None)
    values, modes = device.to_host(dmd.eigenvalues_), device.compute(dmd.modes_)
    np.testing.assert_allclose(
        np.sort_complex(values.round(3)), np.sort_complex(VALUES.round(3)), atol=1e-6
    )
    np.testing.assert_allclose(a @ modes, modes * values, atol=tolerance)
    np.testing.assert_allclose(np.linalg.norm(modes, axis=0), 1, tolerance)
    np.testing.assert_allclose(modes @ device.to_host(dmd.amplitudes_), x[:, 0], atol=tolerance)
    if inputs:
        np.testing.assert_allclose(device.to_host(dmd.control_matrix_), b, atol=tolerance)
    with no_compute():
        future = dmd.predict(lazy[:, 19], 5, control[:, 19:24] if inputs else None)
    np.testing.assert_allclose(device.compute(future), x[:, 20:], atol=10 * tolerance)


@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
def test_each_solver_on_noisy_snapshots(solver):
    x = simulate(400, 300)[0]
    dmd = DMD(4, svd_solver=solver).fit(x + 1e-9 * random_data(x.shape))
    np.testing.assert_allclose(dmd.eigenvalues_, VALUES, atol=1e-7)
    future = dmd.predict(x[:, 0], 9)
    assert type(future) is np.ndarray
    np.testing.assert_allclose(future, x[:, 1:10], atol=1e-7)


def test_a_mode_that_dies_in_one_step():
    x = np.array([[1, 0.5, 0.25, 0.125], [1, 0, 0, 0]])
    dmd = DMD().fit(x)
    np.testing.assert_allclose(dmd.eigenvalues_, [0.5, 0], atol=1e-15)
    np.testing.assert_allclose(dmd.modes_.compute(), np.eye(2), atol=1e-14)


def test_on_workers(client):
    x, _, b, control = simulate(30, 20, inputs=1)
    dmd = DMD().fit(da.from_array(x, 8), control[0])
    np.testing.assert_allclose(dmd.control_matrix_, b, atol=1e-12)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_fitted_model_outlives_its_cluster(client, is_large):
    x = simulate(60, 20)[0]
    with chunk_size("160B" if is_large else "1MiB"):
        dmd = DMD(4).fit(da.from_array(x, (30, 1)) if is_large else x)
    assert bool(futures_of(dmd.modes_)) == is_large
    assert client.submit(getattr, dmd, "rank_").result() == 4
    modes, saved = dmd.modes_.compute(), pickle.dumps(dmd)
    # Dask's scheduler may drop a client that cancels a key with readers, and this one is shared.
    for future in futures_of(dmd._tall):
        future.release()
    for model in [pickle.loads(saved)] + [dmd] * (not is_large):
        assert not futures_of([model._tall, model.modes_])
        np.testing.assert_array_equal(model.modes_.compute(scheduler="sync"), modes)
        with no_compute():
            np.testing.assert_allclose(model.predict(x[:, 0], 3), x[:, 1:4], atol=1e-13)


def waves(n, count, mean, amplitude=1.0):
    phases = np.random.default_rng(0).uniform(0, 6.28, (n, 1))
    return (mean + amplitude * np.cos(phases + 0.3 * np.arange(count))).astype("f")


@pytest.mark.parametrize("solver", ["auto", "full", "randomized"])
@pytest.mark.parametrize(
    "x",
    [
        waves(500, 60, 101325),
        waves(2000, 150, 288, 0.002),
        np.r_[np.full((5, 60), 1e9, "f"), waves(100, 60, 0)],
    ],
    ids=["pressure", "kelvins", "mixed units"],
)
def test_modes_far_below_the_mean_but_above_rounding(x, solver):
    dmd = DMD(5, svd_solver=solver).fit(x)
    assert dmd.eigenvalues_.dtype == dmd.modes_.dtype == np.complex64
    found = dmd.eigenvalues_[np.argsort(dmd.eigenvalues_.imag)]
    np.testing.assert_allclose(found, np.exp([-0.3j, 0, 0.3j]), atol=1e-4)
    future = dmd.predict(x[:, 0], 20)
    assert future.dtype == x.dtype
    np.testing.assert_allclose(future, x[:, 1:21], rtol=4e-7, atol=1e-5)


def test_modes_beside_a_large_transient():
    x = (random_data((300, 1)) * 3e7 * 0.5 ** np.arange(60) + waves(300, 60, 0)).astype("f")
    u, s, vh = np.linalg.svd(x[:, :-1].astype(float), full_matrices=False)
    expected = np.linalg.eigvals(u[:, :3].T @ x[:, 1:] @ vh[:3].T / s[:3])
    found = DMD(3).fit(x).eigenvalues_
    np.testing.assert_allclose(np.sort_complex(found), np.sort_complex(expected), atol=1e-6)


def test_control_is_judged_by_its_own_rounding():
    x = waves(50, 60, 101325)
    assert DMD().fit(x, (300 + 0.03 * random_data((59,))).astype("f")).rank_ == 3
    with pytest.raises(np.linalg.LinAlgError, match="feedback"):
        DMD().fit(x, x[0] - 101325)


def test_what_cannot_be_fitted_is_named():
    x, _, _, control = simulate(6, 20, inputs=1)
    with pytest.raises(np.linalg.LinAlgError, match="feedback"):
        DMD().fit(x, x[0])
    with pytest.raises(ValueError, match="each of the 19 steps"):
        DMD().fit(x, control.T)
    with pytest.raises(ValueError, match="at most 6"):
        DMD(7).fit(x)
    with pytest.raises(ValueError, match="all zero"):
        DMD().fit(0 * x)
    with pytest.raises(ValueError, match="1 control inputs"):
        DMD().fit(x, control).predict(x[:, 0], 3)
    x[0, -1] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match="NaN"):
        DMD().fit(x)


def test_empty_chunks_and_noise_with_control():
    x, control = random_data((50, 20)), random_data((1, 19), seed=1)
    dmd = DMD().fit(da.from_array(x, ((30, 0, 20), (20,))), control)
    assert (dmd.rank_, dmd.modes_.chunks[0]) == (18, (30, 0, 20))

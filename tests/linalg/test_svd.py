import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from daskheat.linalg._qr.kernels import tsqr
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import budgets, chunk_size, roundoff, shapes, with_condition
from tests.support.spies import calls_to
from tests.support.strategies import DTYPES, chunkings, random_data, seeds


def assert_is_svd(a, u, s, vh):
    expected = np.linalg.svd(a, full_matrices=False)
    assert [(x.shape, x.dtype) for x in (u, s, vh)] == [(x.shape, x.dtype) for x in expected]
    bound = 30 * max(1, *a.shape[-2:]) * roundoff(u.dtype)
    scale = expected.S.max(initial=0)
    np.testing.assert_allclose(s, expected.S, rtol=0, atol=bound * scale)
    np.testing.assert_allclose(u * s[..., None, :] @ vh, a, rtol=0, atol=bound * scale)
    for rows in (u.mT, vh):
        assert np.abs(rows @ rows.mT.conj() - np.eye(s.shape[-1])).max(initial=0) <= bound
    short = vh if a.shape[-2] >= a.shape[-1] else u.mT
    if short.size:
        real_parts = np.where(short.imag == 0, short.real, 0)
        np.testing.assert_allclose(
            real_parts.max(-1), abs(short).max(-1), rtol=300 * roundoff(u.dtype)
        )


@settings(max_examples=60)
@given(st.sampled_from([(), (), (), (2,), (0,)]), shapes, st.sampled_from(DTYPES), st.data())
def test_any_shape_dtype_and_chunking(device, batch, shape, dtype, data):
    a = random_data(
        (*batch, *shape[:: data.draw(st.sampled_from([1, -1]))]), dtype, data.draw(seeds)
    )
    x = device.array(a, data.draw(chunkings(a.shape)))
    with chunk_size(data.draw(budgets)), no_compute():
        result, values = dh.linalg.svd(x), dh.linalg.svd(x, compute_uv=False)
    assert (result.U.chunks[-2], result.Vh.chunks[-1]) == x.chunks[-2:]
    u, s, vh, alone = device.compute_all(*result, values)
    assert_is_svd(a, u, s, vh)
    assert_is_svd(a, u, alone, vh)


@pytest.mark.parametrize("shape", [(50, 9), (9, 50)])
def test_leading_triplets_do_not_depend_on_chunks(device, shape):
    a = with_condition(shape, 100, "complex128")
    u, s, vh = device.compute_all(*dh.linalg.svd(device.array(a)))
    with chunk_size("1KiB"):
        leading = device.compute_all(*dh.linalg.svd(device.array(a, 4), k=3))
    for ours, whole in zip(leading, (u[:, :3], s[:3], vh[:3]), strict=True):
        np.testing.assert_allclose(ours, whole, rtol=0, atol=1e-13)


def mirrored(z):
    return np.vstack([z, z[:, ::-1]])


def second_difference(n):
    return 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)


@pytest.mark.parametrize(
    ("a", "rows"),
    [
        (mirrored(random_data((20_000, 100))), 777),
        (second_difference(200), 37),
        (mirrored(random_data((900, 30), "complex128")), 77),
        (mirrored(random_data((900, 30), "float32")), 77),
        (mirrored(random_data((900, 30)) * np.logspace(0, -6, 30)).T, 7),
    ],
)
def test_signs_of_tied_entries_do_not_depend_on_chunks(device, a, rows):
    whole = device.compute_all(*dh.linalg.svd(device.array(a)))
    with chunk_size(a.nbytes // 16):
        cut = device.compute_all(*dh.linalg.svd(device.array(a, (rows, 23))))
    assert ((whole[2].conj() * cut[2]).sum(axis=1).real > 0.999).all()


@pytest.mark.parametrize(
    "a", [with_condition((300, 20), 1e15), np.zeros((30, 4)), np.ones((4, 30))]
)
def test_singular_matrices(device, a):
    assert_is_svd(a, *device.compute_all(*dh.linalg.svd(device.array(a, 7))))


def test_tall_factors_obey_the_size_rule():
    with chunk_size("4KiB"):
        assert largest_result(*dh.linalg.svd(da.ones((900, 20), chunks=(90, 5)))) <= 4 * 4096


def test_nan_raises_when_computed(device):
    lazy = dh.linalg.svd(device.array(np.full((5, 2), np.nan), 2))
    with pytest.raises(np.linalg.LinAlgError, match="NaN"):
        lazy.S.compute()


@pytest.mark.parametrize(
    ("options", "words"),
    [({"full_matrices": True}, "thin"), ({"k": 0}, "at least 1"), ({"k": 3}, "at most")],
)
def test_bad_arguments(options, words):
    with pytest.raises(ValueError, match=words):
        dh.linalg.svd(np.ones((5, 2)), **options)


@pytest.mark.parametrize(("condition", "is_sketched"), [(1.2, False), (1e6, True)])
def test_a_well_conditioned_tile_takes_one_pass(condition, is_sketched, monkeypatch):
    a, sketches = with_condition((2000, 16), condition), calls_to(monkeypatch, tsqr, "sketched_qr")
    assert_is_svd(a, *da.compute(*dh.linalg.svd(a)))
    assert bool(sketches) == is_sketched

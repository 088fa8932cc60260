"""The stand-in keeps the traps of CuPy's cuBLAS and cuSOLVER calls, and of its compiler."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import pytest

from tests.support.standin import to_host, xp
from tests.support.strategies import random_data

cublas, cupyx, scipy_linalg = map(
    import_module, ("standin.cublas", "standinx", "standinx.scipy.linalg")
)
HOST = random_data((4, 4), "complex128") + 4 * np.eye(4)
SUBNORMAL = np.float32([1e-40, -1e-40])


def test_gemm_updates_a_strided_tile_in_place():
    a, tile = xp.asarray(HOST), xp.ones((4, 8), complex)[:, ::2]
    assert cublas.gemm("H", "N", a, a, tile, -1, 1) is tile
    np.testing.assert_allclose(to_host(tile), 1 - HOST.conj().T @ HOST)
    assert cublas.gemm("N", "T", a, a).flags.f_contiguous
    with pytest.raises(RuntimeError, match="leading dimension"):
        cublas.gemm("N", "N", a[:, :0], a[:0])


def test_syrk_writes_one_triangle_and_does_not_conjugate():
    a = xp.asarray(HOST)
    np.testing.assert_allclose(to_host(cublas.syrk("N", a, lower=True)), np.tril(HOST @ HOST.T))
    with pytest.raises(ValueError, match="strided"):
        cublas.syrk("N", a[:, :2])


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("column_major", [False, True])
def test_solve_triangular_overwrites_only_columns(batch, column_major):
    a = xp.asarray(np.broadcast_to(HOST, (*batch, 4, 4)))
    b = a.mT.copy().mT if column_major else a.copy()
    x = scipy_linalg.solve_triangular(a, b, "C", lower=True, overwrite_b=True)
    np.testing.assert_allclose(np.tril(HOST).conj().T @ to_host(x), to_host(a))
    assert np.array_equal(to_host(b), to_host(x if column_major else a))


def test_solve_triangular_is_silent_and_takes_the_type_of_the_triangle():
    x = scipy_linalg.solve_triangular(xp.zeros((2, 2), "f4"), xp.ones(2))
    assert x.dtype == "f4"
    assert not xp.isfinite(x).any()
    with pytest.raises(ValueError, match="incompatible"):
        scipy_linalg.solve_triangular(xp.ones((3, 2, 2)), xp.ones((1, 2, 2)))


@pytest.mark.parametrize("order", "CF")
def test_lu_factor_takes_a_tall_matrix(order):
    a = xp.asarray([[1.0, 0], [4, 0], [2, 0]], order=order)
    with pytest.warns(RuntimeWarning, match="number 2"):
        packed, swaps = scipy_linalg.lu_factor(a, overwrite_a=True)
    assert (to_host(swaps).tolist(), swaps.dtype) == ([1, 1], "i4")
    assert to_host(packed)[:, 0].tolist() == [4, 0.25, 0.5]
    assert xp.may_share_memory(packed, a) == (order == "F")


def test_failures_raise_only_in_the_thread_that_asks():
    indefinite, zero = xp.asarray([[1.0, np.nan], [2, 1]]), xp.zeros((2, 2))
    with cupyx.errstate(linalg="raise"), ThreadPoolExecutor(1) as other:
        assert xp.isfinite(other.submit(xp.linalg.cholesky, indefinite).result()).all()
        for failing in (xp.linalg.cholesky, xp.linalg.svd):
            with pytest.raises(np.linalg.LinAlgError):
                failing(indefinite)
    assert xp.isnan(xp.linalg.solve(zero, zero)).all()


def _assigned(values, dtype):
    target = xp.empty(values.shape, dtype)
    target[...] = values
    return target


@pytest.mark.parametrize(
    "kernel",
    [
        abs,
        lambda x: x * 1e30,
        lambda x: x != 0,
        lambda x: x.max(),
        lambda x: x.astype("f8"),
        lambda x: xp.frexp(x)[0],
        lambda x: _assigned(x, "c8"),
        lambda x: _assigned(xp.full(2, 1e-40), "f4"),
        lambda x: xp.full(2, 1e-40).astype("f4"),
        lambda x: xp.full(2, 1e-30, "c8").__imul__(1e-10j),
        lambda x: xp.full(2, 1e30, "f4") * 1e-40,
    ],
)
def test_kernels_flush_subnormals(kernel):
    x = xp.asarray(SUBNORMAL)
    assert not to_host(kernel(x)).any()
    assert np.array_equal(to_host(x), SUBNORMAL)


@pytest.mark.parametrize(
    "keeping",
    [
        lambda x: x.copy(),
        lambda x: x.conj(),
        lambda x: x[[0, 1]],
        lambda x: (x.view("i4") + 0).view("f4"),
        lambda x: _assigned(x, "f4"),
        lambda x: xp.concatenate([x[:1], x[1:]]),
        lambda x: xp.eye(2, dtype="f4") @ x,
        lambda x: scipy_linalg.solve_triangular(xp.eye(2, dtype="f4"), x),
    ],
)
def test_copies_and_libraries_keep_subnormals(keeping):
    assert np.array_equal(to_host(keeping(xp.asarray(SUBNORMAL))), SUBNORMAL)

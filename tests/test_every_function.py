"""Every public function that makes chunks, on each chunk type, here and on worker processes."""

import weakref

import dask.array as da
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view as windows

import daskheat as dh
from daskheat import linalg
from daskheat.core.graph import pausing_gc
from tests.support.devices import NUMPY
from tests.support.graphs import no_compute
from tests.support.strategies import random_data

_G = random_data((8, 8))
A = _G @ _G.T + 8 * np.eye(8) + np.triu(_G, 1)  # Its lower triangle is a definite matrix's.
CHUNKS = ((3, 0, 1, 4), (5, 3))
DEFINITE = np.tril(A) + np.tril(A, -1).T
B, TALL = A[:, :2] ** 2, A[:, :6]
Q, R = np.linalg.qr(A)
Q, R = Q * np.sign(R.diagonal()), R * np.sign(R.diagonal())[:, None]


def assigned(tiles):
    tiles[0, 0] = 7
    return tiles.arr, tiles[-1, -1]


def with_corner(side, last):
    a = A.copy()
    a[:side, :side] = 7
    return a, a[last:, last:]


def average(block):
    block[1:-1] = (block[:-2] + block[2:]) / 2
    return block


def implicit_q(x):
    factors = linalg.qr_factor(x)
    return factors.R, factors.apply_qh(x), factors.apply_q(x)


def kept(factors, b):
    return factors.solve(b), *factors.slogdet()


def rebuilt(u, s, vh):
    return s, abs(u), abs(vh)


def repeated(x):
    return dh.halo(dh.resplit(x, None), 16, "periodic")


def padded(x):
    return dh.BlockGrid(x.shape, (1, 1), padding=2).padded(x, "periodic")


#: For each public name, what to make of a Dask array of `A`, and NumPy's answer.
CASES = {
    "resplit": (lambda x: dh.resplit(x, 1, 3), A),
    "balance": (dh.balance, A),
    "redistribute": (lambda x: dh.redistribute(x, 0, (1, 0, 7)), A),
    "SplitTiles": (lambda x: assigned(dh.SplitTiles(x, split=0, parts=2)), with_corner(4, 4)),
    "SquareDiagTiles": (
        lambda x: assigned(dh.SquareDiagTiles(x, split=0, parts=2)),
        with_corner(2, 6),
    ),
    "BlockGrid": (
        lambda x: (dh.BlockGrid(x.shape, (2, 2)).apply(x), padded(x)),
        (A, np.pad(A, 2, "wrap")),
    ),
    "unfold": (lambda x: dh.unfold(x, (1, 0), (3, 2)), windows(A, (3, 2), (1, 0))),
    "fold": (lambda x: dh.fold(dh.unfold(x, 0, 4, 2), 0, 2, op="mean"), A),
    "reduce_windows": (
        lambda x: tuple(dh.reduce_windows(x, op, 0, 3, 2) for op in ("max", "nanmean", "std")),
        tuple(op(windows(A, 3, 0)[::2], axis=-1) for op in (np.max, np.mean, np.std)),
    ),
    "rolling": (
        lambda x: tuple(dh.rolling(x, op, 1, 3)[:, 2:] for op in ("std", "median")),
        tuple(op(windows(A, 3, 1), axis=-1) for op in (np.std, np.median)),
    ),
    "rolling_exp": (
        lambda x: dh.rolling_exp(x, "sum", 0, 0.5),
        np.tril(0.5 ** np.subtract.outer(range(8), range(8))) @ A,
    ),
    "convolve": (lambda x: dh.convolve(x, B[:3], "full"), scipy.signal.convolve2d(A, B[:3])),
    "fft": (
        lambda x: (dh.fft.fft2(x), dh.fft.irfft(dh.fft.rfft(x, axis=0), axis=0)),
        (np.fft.fft2(A), A),
    ),
    "map_windows": (
        lambda x: dh.map_windows(lambda batch: batch.sum(axis=1), x, (1, 0), (3, 2)),
        windows(A, (3, 2), (1, 0)).sum(axis=2),
    ),
    "blend_windows": (lambda x: dh.blend_windows(lambda batch: 2 * batch, x, (0, 1), 4, 3), 2 * A),
    "Profile": (
        lambda x: dh.halo(dh.resplit(x, None), {0: 1}, {0: (dh.Profile(A[3]), "odd")}),
        np.vstack([A[3], A, -A[-1]]),
    ),
    "halo": (
        lambda x: dh.halo(x, {1: 1}, "nearest"),
        A[:, [0, 0, 1, 2, 3, 4, 5, 4, 5, 6, 7, 7]],
    ),
    "trim": (lambda x: dh.trim(dh.halo(x, 2, "mirror"), 2, "mirror", chunks=x.chunks), A),
    "stencil": (
        lambda x: dh.stencil(average, x, {0: 1}, "periodic", steps=2),
        (np.roll(A, 2, 0) + 2 * A + np.roll(A, -2, 0)) / 4,
    ),
    "all_gather": (lambda x: dh.all_gather([x, -x]), np.concatenate([A, -A])),
    "all_reduce": (lambda x: dh.all_reduce([x, -x, x], "max"), abs(A)),
    "reduce_scatter": (lambda x: tuple(dh.reduce_scatter([x, 2 * x])), (3 * A[:4], 3 * A[4:])),
    "qr": (lambda x: (*linalg.qr(x), linalg.qr(x[:, :2], "r")), (Q, R, R[:2, :2])),
    "qr_factor": (implicit_q, (R, R, Q @ A)),
    "cholesky": (linalg.cholesky, np.linalg.cholesky(A)),
    "solve_triangular": (
        lambda x: linalg.solve_triangular(x, x[:, :2] ** 2),
        scipy.linalg.solve_triangular(A, B),
    ),
    "solve": (lambda x: linalg.solve(x, x[:, :2] ** 2), np.linalg.solve(A, B)),
    "inv": (linalg.inv, np.linalg.inv(A)),
    "det": (linalg.det, np.linalg.det(A)),
    "slogdet": (linalg.slogdet, np.linalg.slogdet(A)),
    "lstsq": (lambda x: linalg.lstsq(x[:, :6], x[:, :2] ** 2), np.linalg.lstsq(TALL, B)),
    "regress": (
        lambda x: linalg.regress(x[:, :6], x[:, :2] ** 2, skipna=True)[::2],
        np.linalg.lstsq(TALL, B)[:2],
    ),
    "matmul": (lambda x: linalg.matmul(x, x[:, :2] ** 2), A @ B),
    "gram": (linalg.gram, A.T @ A),
    "cg": (
        lambda x: linalg.cg(linalg.gram(x), x[:, 0], tol=1e-14),
        np.linalg.solve(A.T @ A, A[:, 0]),
    ),
    "eigh": (lambda x: tuple(map(abs, linalg.eigh(x))), tuple(map(abs, np.linalg.eigh(A)))),
    "eigvalsh": (
        lambda x: linalg.eigvalsh(repeated(linalg.gram(x)), k=2, method="randomized", passes=3),
        5 * np.linalg.eigvalsh(A.T @ A)[-2:],
    ),
    "polar": (linalg.polar, scipy.linalg.polar(A)),
    "lu_factor": (lambda x: kept(linalg.lu_factor(x), x), (np.eye(8), *np.linalg.slogdet(A))),
    "cholesky_factor": (
        lambda x: kept(linalg.cholesky_factor(x), x),
        (np.linalg.solve(DEFINITE, A), *np.linalg.slogdet(DEFINITE)),
    ),
    "svdvals": (linalg.svdvals, np.linalg.svdvals(A)),
    "pinv": (lambda x: linalg.pinv(x[:, :6], np.array(1e-9)), np.linalg.pinv(TALL)),
    "matrix_rank": (
        lambda x: (linalg.matrix_rank(x[:, :6]), linalg.matrix_rank(x, hermitian=True)),
        (np.intp(6), np.intp(8)),
    ),
    "cond": (
        lambda x: (linalg.cond(x), linalg.cond(x, 1)),
        (np.linalg.cond(A), np.linalg.cond(A, 1)),
    ),
    "matrix_power": (
        lambda x: (linalg.matrix_power(x, -3), linalg.matrix_power(x, 0)),
        (np.linalg.matrix_power(A, -3), np.eye(8)),
    ),
    "norm": (
        lambda x: tuple(linalg.norm(x, order) for order in ("fro", -1, "nuc")),
        tuple(np.linalg.norm(A, order) for order in ("fro", -1, "nuc")),
    ),
    "svd": (
        lambda x: rebuilt(*linalg.svd(x[:, :6])),
        rebuilt(*np.linalg.svd(TALL, full_matrices=False)),
    ),
}
NO_CHUNKS = {"CollectiveShape", "aslinearoperator", "linalg", "lshape_map", "split_axis"}
NO_CHUNKS |= {"CholeskyFactorization", "LUFactorization", "LinAlgError", "QRFactorization"}
#: These change the chunk type or need a cluster, and run on each device in tests of their own.
APART = {"accelerate", "from_torch", "place", "to_cpu", "to_gpu", "to_torch", "torch_kernel"}
each_function = pytest.mark.parametrize("name", CASES)


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def check(name, device, **options):
    build, expected = CASES[name]
    x = device.array(A, CHUNKS)
    with no_compute():
        assert [r.name for r in as_tuple(build(x))] == [r.name for r in as_tuple(build(x))]
    # Built again, so that the tiles suit the workers.
    results = as_tuple(build(x))
    *found, after = device.compute_all(*results, x, **options)
    for ours, theirs in zip(found, as_tuple(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-12, strict=True)
    np.testing.assert_array_equal(after, A)


def test_the_table_is_complete():
    assert {*dh.__all__, *linalg.__all__} == {*CASES, *NO_CHUNKS, *APART}


@each_function
def test_here(name, device):
    check(name, device)


@each_function
def test_on_workers(name, device, client):
    check(name, device, scheduler=client)


def test_placed_chunks_keep_their_type(device, client):
    placed = dh.place(dh.resplit(device.array(A, CHUNKS), 0, 3), client=client)
    np.testing.assert_array_equal(device.compute(placed, scheduler=client), A)


@each_function
def test_by_dasks_own_check(name):
    build, expected = CASES[name]
    results = as_tuple(build(NUMPY.array(A, CHUNKS)))
    for ours, theirs in zip(results, as_tuple(expected), strict=True):
        da.assert_eq(ours, theirs, rtol=1e-11, atol=1e-12)


TILED = {
    "tall svd": lambda x: linalg.svd(da.tile(x, (40, 1))),
    "large inv": lambda x: linalg.inv(da.tile(x, (40, 40)).rechunk(100)),
}


@pytest.mark.parametrize("name", [*CASES, *TILED])
def test_dropping_the_input_frees_it_at_once(name):
    """On a cluster the chunks are futures, and a cycle would keep the workers' memory taken."""
    x = da.from_array(A, CHUNKS).map_blocks(np.copy).persist()
    chunk, build = weakref.ref(next(iter(x.dask.values()))), TILED.get(name) or CASES[name][0]
    # A first call may import a module, whose frames hold on to their caller's.
    build(da.from_array(A, CHUNKS))
    with pausing_gc():
        build(x)
        del x
        assert chunk() is None

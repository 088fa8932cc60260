"""The stand-in against the real CuPy, on the calls that daskheat makes."""

from contextlib import suppress
from importlib import import_module

import dask
import numpy as np
import pytest

from daskheat import linalg
from tests.support.devices import STANDIN
from tests.support.matrices import chunk_size, with_condition
from tests.support.replay import recording
from tests.support.standin import xp
from tests.support.strategies import random_data
from tests.test_every_function import CASES, CHUNKS, A

pytestmark = [
    pytest.mark.skipif(not recording.installed(), reason=recording.NOT_INSTALLED),
    pytest.mark.slow,
]


def _linear_algebra(dtype):
    tall = STANDIN.array(with_condition((600, 6), 1e4, dtype), (200, 6))
    square = STANDIN.array(random_data((24, 24), dtype), 16)
    stack = STANDIN.array(random_data((3, 5, 5), dtype), (2, 5, 5))
    yield linalg.qr(tall), linalg.qr(tall, "r"), linalg.svd(tall), linalg.lstsq(tall, tall[:, 0])
    yield linalg.qr(tall[:40].T), linalg.svd(tall[:40].T)
    for a in (square, stack):
        definite = a @ a.conj().swapaxes(-1, -2)
        yield linalg.qr(a), linalg.svd(a), linalg.solve(a, a), linalg.inv(a), linalg.slogdet(a)
        yield linalg.cholesky(definite), linalg.solve_triangular(definite, a, lower=True)


def test_cupy_answers_every_call_as_the_standin_does():
    record = recording.Recording()
    with record.counting() as counts:
        for build, _ in CASES.values():
            dask.compute(build(STANDIN.array(A, CHUNKS)))
        for dtype in ("float64", "float32", "complex128"):
            for size in ("2KiB", "128MiB"):
                with chunk_size(size):
                    dask.compute(*_linear_algebra(dtype))
    differences = record.differences()
    assert not differences, "\n".join(differences[:20])
    assert record.totals()["reads"] >= counts.syncs > 0


def _library_calls(a):
    cublas, scipy_linalg = map(import_module, ("standin.cublas", "standinx.scipy.linalg"))
    yield lambda: cublas.gemm("H", "N", a, a)
    yield lambda: cublas.gemm("N", "N", a, a, a.copy("K"), -1, 1)
    yield lambda: xp.linalg.svd(a, full_matrices=False)
    yield lambda: (xp.linalg.qr(a), xp.linalg.qr(a, "r"), xp.linalg.qr(a, "raw"))
    yield lambda: (xp.linalg.eigh(a), xp.linalg.solve(a, a), xp.linalg.cholesky(a @ a.mT.conj()))
    yield lambda: (a[abs(a) > 1], a[xp.arange(2)], xp.flatnonzero(a), xp.allclose(a, a))
    if a.size:  # What cuSOLVER makes of an empty matrix only a GPU can tell.
        yield lambda: scipy_linalg.lu_factor(a.copy("K"), True, False)
        yield lambda: scipy_linalg.solve_triangular(a, a.copy("K"), overwrite_b=True)
        yield lambda: scipy_linalg.solve_triangular(a, a.mT.copy().mT, "C", overwrite_b=True)
        yield lambda: scipy_linalg.solve_triangular(a, a[..., 0].astype("D").real)


def test_the_libraries_have_cupys_layouts_and_errors():
    record = recording.Recording()
    with record.counting(), import_module("standinx").errstate(linalg="raise"):
        for shape in [(4, 4), (5, 3), (3, 5), (2, 4, 4), (2, 40, 33), (3, 0)]:
            for dtype in ("float32", "complex128"):
                host = random_data(shape, dtype)
                strided = xp.asarray(np.repeat(host, 2, axis=-1))[..., ::2]
                for a in (xp.asarray(host), xp.asarray(host, order="F"), strided):
                    for call in _library_calls(a):
                        with suppress(ValueError, AssertionError, RuntimeError):
                            call()
    differences = record.differences()
    assert not differences, "\n".join(differences[:20])


def test_cupy_counts_its_kernels_and_a_false_standin_is_noticed(monkeypatch):
    def work(a):
        return import_module("standinx.scipy.linalg").lu_factor(xp.tril(a), check_finite=False)

    record, a = recording.Recording(), xp.eye(4)
    with record.counting():
        dask.delayed(work)(a).compute()
    # Two for tril, a change of order, getrf, two looks at its status, and the shift of the swaps.
    assert record.totals() == {"launches": 7, "copies": 0, "reads": 2}
    monkeypatch.setattr(np.linalg, "cholesky", lambda a: a.astype("float32"))
    with record.counting():
        xp.linalg.cholesky(a)
    (difference,) = record.differences()
    assert difference.startswith("cupy.linalg.cholesky")

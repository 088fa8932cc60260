"""`matmul`, `gram` and `aslinearoperator` on sparse chunks, against NumPy on the dense values."""

import copy

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import expm_multiply, gmres, lobpcg, lsqr

from daskheat import linalg
from daskheat.backends.sparse import loops, products
from daskheat.backends.sparse.csr import Csr
from daskheat.fibers import Tensor
from tests.support.devices import NUMPY
from tests.support.graphs import no_compute
from tests.support.matrices import chunk_size
from tests.support.sparse_matrices import FORMATS, GCXS, sparse_array, thinned
from tests.support.spies import calls_to
from tests.support.strategies import DTYPES, FLOAT_DTYPES, chunkings, random_data, seeds, shapes

kinds = st.sampled_from(list(FORMATS))


def assert_close(ours, theirs):
    tolerance = 64 * np.finfo(theirs.dtype).eps if theirs.dtype.kind in "fc" else 0
    np.testing.assert_allclose(ours * 1, theirs * 1, tolerance, tolerance, strict=True)


@settings(max_examples=25)
@given(st.data(), shapes(3, 3), kinds, seeds, st.sampled_from([64, 2**27]))
def test_a_sparse_factor_on_either_side(device, data, shape, kind, seed, budget):
    dtype = data.draw(st.sampled_from(DTYPES if device is NUMPY else FLOAT_DTYPES))
    (m, k, n), a = shape, thinned(shape[:2], dtype, seed, 0.4)
    x = sparse_array(a, data.draw(chunkings(a.shape, 3)), kind, device)
    b, c = random_data((k, n), dtype, seed), random_data((n, m), dtype, seed)
    y, z = (device.array(v, data.draw(chunkings(v.shape, 3))) for v in (b, c))
    with no_compute(), chunk_size(budget):
        results = [linalg.matmul(x, y), linalg.matmul(z, x), linalg.gram(x)]
    double = a.astype(float) if a.dtype.kind in "biu" else a
    expected = a @ b, c @ a, double.conj().T @ double
    for ours, theirs in zip(found := device.compute_all(*results), expected, strict=True):
        assert_close(ours, theirs)
    np.testing.assert_array_equal(found[2], found[2].conj().T)
    if budget > 64:
        assert results[0].chunks == (x.chunks[0], y.chunks[1])


@settings(max_examples=25)
@given(st.data(), shapes(3, 3), kinds, kinds, st.sampled_from(DTYPES), seeds)
def test_two_sparse_factors_give_csr(data, shape, first, second, dtype, seed):
    a, b = thinned(shape[:2], dtype, seed, 0.4), thinned(shape[1:], dtype, seed + 1, 0.4)
    x = sparse_array(a, data.draw(chunkings(a.shape, 3)), first)
    c = linalg.matmul(x, y := sparse_array(b, data.draw(chunkings(b.shape, 3)), second))
    assert (c.chunks, c.dtype) == ((x.chunks[0], y.chunks[1]), a.dtype)
    kind = (
        scipy.sparse.csr_matrix if first in ("csc_matrix", "unsorted") else scipy.sparse.csr_array
    )
    blocks = dask.get(dict(c.dask), c.__dask_keys__())
    assert {type(block) for row in blocks for block in row} == {kind} == {type(c._meta)}
    assert_close(np.block([[block.toarray() for block in row] for row in blocks]), a @ b)


def test_two_sparse_factors_on_each_device(device):
    a = thinned((9, 9))
    x = sparse_array(a, (4, 2), device=device)
    ones = device.array(np.ones(9))
    assert_close(device.compute(linalg.matmul(linalg.matmul(x, x), ones)), (a @ a).sum(axis=1))


def test_keys_tell_matrices_from_arrays_and_a_false_dtype_is_refused():
    a, b = scipy.sparse.csr_array(np.eye(2) / 2), scipy.sparse.csr_matrix(np.eye(2) / 2)
    assert linalg.matmul(a, a).name != linalg.matmul(b, a).name
    x = sparse_array(a.toarray())
    x._meta = x._meta.astype(int)
    with pytest.raises(TypeError, match="true dtype"):
        linalg.matmul(x, [1, 1]).compute()


@pytest.mark.slow
def test_matrices_in_memory_tensors_and_vectors():
    a, v = thinned((30, 20)), random_data(20)
    tensor = Tensor.from_array(a, ["m", "k"])
    for x in (scipy.sparse.csc_array(a), GCXS(a), sparse_array(a, 15, GCXS), tensor.data):
        assert_close(NUMPY.compute(linalg.matmul(x, v)), a @ v)
        assert_close(NUMPY.compute(linalg.matmul(a[:, 0], x)), a[:, 0] @ a)


@pytest.mark.parametrize("kind", ["duplicates", "unsorted", "csr_array"])
def test_inputs_are_neither_changed_nor_followed(kind):
    a = thinned((8, 8), density=0.5)
    given = FORMATS[kind](a)
    before, lazy = copy.deepcopy(vars(given)), linalg.gram(given)
    assert lazy.name == linalg.gram(given).name
    linalg.gram(
        sparse_array(a, -1, lambda block: given if block.size else FORMATS[kind](block))
    ).compute()
    np.testing.assert_equal(vars(given), before)
    given.data[:] = 0
    assert_close(lazy.compute(), a.T @ a)


@pytest.mark.parametrize(("dtype", "n"), [("float32", 3), ("float32", 5000), ("float64", 70)])
def test_the_compiled_loops(monkeypatch, dtype, n):
    """The blocks have rows and columns that are longer than one running sum."""
    monkeypatch.setattr(products, "_FEWEST_PRODUCTS", 0)
    calls = calls_to(monkeypatch, loops, "in_panels")
    a = scipy.sparse.random(9000, n, min(0.9, 3 / n), "lil", dtype, 0)
    a[7], a[:, 1] = 1, 1
    a = a.tocsr()
    cuts = (slice(0, 5), slice(5, 8500), slice(8500, None)), (slice(0, 1), slice(1, None))
    grid = [[Csr.of(a[rows, columns]) for columns in cuts[1]] for rows in cuts[0]]
    for transpose, matrix in ((False, a), (True, a.T)):
        x = abs(random_data((matrix.shape[1], 37), dtype))
        found = products.on_cpu(grid, x, transpose)
        assert_close(found, (matrix.astype(float) @ x).astype(dtype))
    assert len(calls) == 2


def test_a_long_column_does_not_drift_in_single_precision():
    tenths = scipy.sparse.csr_array(np.full((2**19, 1), 0.1, np.float32))
    found = linalg.matmul(np.ones((8, 2**19), np.float32), tenths).compute()
    np.testing.assert_allclose(found, 2**19 / 10, rtol=5e-5)


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        (scipy.sparse.lil_array, r"lil_array.*asformat\('coo'\)"),
        (lambda a: sparse.COO.from_numpy(a, fill_value=1), "fill value 1.*subtract"),
        (lambda a: sparse.COO.from_numpy(a, fill_value=np.nan), "fill value nan.*nan_to_num"),
    ],
)
def test_refusals_name_the_remedy(chunk, message):
    for x in (chunk(np.eye(3)), sparse_array(np.eye(3), 2, chunk)):
        with pytest.raises(TypeError, match=message):
            linalg.matmul(x, np.ones(3))
    # An array's meta can be wrong.
    x._meta = scipy.sparse.csr_array((0, 0))
    with pytest.raises(TypeError, match=message):
        linalg.gram(x).compute()


def test_what_needs_dense_chunks_says_so():
    x = sparse_array(np.eye(3))
    for call in (linalg.svd, linalg.eigh, lambda x: linalg.eigvalsh(x, method="divide")):
        with pytest.raises(TypeError, match="method='randomized'"):
            call(x)
    for matrix in (x, scipy.sparse.csr_array(np.eye(3))):
        with pytest.raises(TypeError, match=r"csr_array.*toarray"):
            linalg.qr(matrix)
    with pytest.raises(TypeError, match="3-dimensional"):
        linalg.matmul(da.from_array(sparse.zeros((2, 3, 3)), asarray=False), np.ones(3))
    with pytest.raises(ValueError, match="one matrix"):
        linalg.matmul(x, np.ones((2, 3, 3)))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_an_operator_and_its_adjoint(device, is_sparse):
    if device.name == "standin":
        pytest.skip("the stand-in refuses every download")
    a = thinned((7, 5), "complex128", density=0.6)
    x = sparse_array(a, 3, device=device) if is_sparse else device.array(a, 3)
    with no_compute():
        operator = x.heat.aslinearoperator()
    assert (operator.shape, operator.dtype) == (a.shape, a.dtype)
    for columns in [(), (1,), (3,)]:
        v, w = (random_data((n, *columns), "complex128") for n in (5, 7))
        assert_close(operator @ v, a @ v)
        assert_close(operator.H @ w, a.conj().T @ w)
        assert_close(operator.T @ w, a.T @ w)


@pytest.mark.filterwarnings("ignore:Trace of LinearOperator")
def test_scipys_solvers():
    g = thinned((20, 20)) / 8
    a, b = g + g.T + np.diag(np.r_[np.ones(19), 3]), random_data(20)
    operator = linalg.aslinearoperator(sparse_array(a, (10, 20)))
    x = np.linalg.solve(a, b)
    np.testing.assert_allclose(gmres(operator, b, rtol=1e-9)[0], x, atol=1e-7)
    np.testing.assert_allclose(lsqr(operator, b, atol=1e-9, btol=1e-9)[0], x, atol=1e-6)
    np.testing.assert_allclose(lobpcg(operator, b[:, None], tol=1e-6)[0], np.linalg.eigvalsh(a)[-1])
    np.testing.assert_allclose(expm_multiply(operator, b), expm_multiply(a, b), atol=1e-12)

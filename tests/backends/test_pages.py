"""Large new blocks start on a huge page, and otherwise act as NumPy's own arrays."""

import mmap
import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import psutil
import pytest

import daskheat as dh
from daskheat.backends import pages
from daskheat.backends.copies import copy_of

PAGE, LIKE = 2**21, np.empty(0)
needs_huge_pages = pytest.mark.skipif(not pages._has_huge_pages(), reason="needs huge pages")


@needs_huge_pages
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", ">i4", "f8", "c16"])
@pytest.mark.parametrize("shape", [(2048, 1024), (3, 1001, 701)])
def test_a_large_block_is_an_aligned_plain_array(shape, dtype, order):
    block, plain = pages.new_block(LIKE, shape, dtype, order), np.ones(shape, dtype, order)
    assert block.ctypes.data % PAGE == 0
    assert (type(block), block.dtype, block.strides) == (np.ndarray, plain.dtype, plain.strides)
    block[...] = 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(block, 5)), plain, strict=True)


@needs_huge_pages
def test_blocks_take_only_their_own_memory_and_give_it_back(monkeypatch):
    monkeypatch.setattr(pages, "_SPARE_BYTES", 2 * PAGE)
    monkeypatch.setattr(pages, "_spares", [])
    process, size = psutil.Process(), PAGE * 5 // 4
    before = process.memory_info().rss
    blocks = [pages.new_block(LIKE, (size,), "B") for _ in range(40)]
    for block in blocks:
        block.fill(1)
    assert process.memory_info().rss - before < 1.1 * 40 * size
    del blocks, block
    assert process.memory_info().rss - before < 0.1 * 40 * size


@needs_huge_pages
@pytest.mark.parametrize("view", [lambda x: x.T[1:], memoryview, lambda x: x.ravel().view("B")])
def test_a_block_is_used_again_only_once_no_view_of_it_is_left(monkeypatch, view):
    monkeypatch.setattr(pages, "_SPARE_BYTES", 8 * PAGE)
    monkeypatch.setattr(pages, "_spares", [])
    first = pages.new_block(LIKE, (1024, 512))
    address, kept = first.ctypes.data, view(first)
    del first
    second = pages.new_block(LIKE, (1024, 512))
    assert not np.shares_memory(second, kept)
    del kept
    assert pages.new_block(LIKE, (512, 512)).ctypes.data == address


@needs_huge_pages
def test_threads_never_share_a_block():
    def keeps_its_values(number):
        block = pages.new_block(LIKE, (PAGE * (1 + number % 3),), "B")
        block.fill(number % 256)
        return block.min() == block.max() == number % 256

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(keeps_its_values, range(400)))


@needs_huge_pages
def test_results_lie_on_huge_pages():
    x = da.ones((1024, 512), chunks=512)
    for result in dh.rolling(x, "mean", 0, 3), dh.halo(x, 1), dh.linalg.qr(x)[0]:
        blocks = result.persist().dask.values()
        assert [block.ctypes.data % PAGE for block in blocks] == [0, 0]


@needs_huge_pages
def test_a_profiler_may_hold_every_frame():
    frames = []
    sys.setprofile(lambda frame, *_: frames.append(frame))
    try:
        block = pages.new_block(LIKE, (PAGE,))
    finally:
        sys.setprofile(None)
    assert block.ctypes.data % PAGE == 0


def test_numpy_allocates_if_a_mapping_is_refused_or_would_not_be_traced(monkeypatch):
    tracemalloc.start()
    try:
        assert pages.new_block(LIKE, (PAGE,)).nbytes <= tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    with pytest.raises(MemoryError):
        pages.new_block(LIKE, (2**57,))

    def refuse(*_):
        raise OSError("too many mappings")

    monkeypatch.setattr(mmap, "mmap", refuse)
    monkeypatch.setattr(pages, "_spares", [])
    assert pages.new_block(LIKE, (PAGE,)).flags.owndata


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_a_copy_keeps_the_order_of_axes(axes):
    view = np.arange(2.0**20).reshape(64, 128, 128).transpose(axes)[::-1, ::2]
    found = copy_of(view)
    assert found.strides == view.copy(order="K").strides
    assert not np.shares_memory(found, view)
    np.testing.assert_array_equal(found, view)

"""Aliases give what PyYAML gives, and cost only their text until the tensor is computed."""

import subprocess
import sys

import dask
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from daskheat.fibers import Tensor
from tests.support.graphs import largest_result
from tests.support.tensor_files import read
from tests.support.tensors import assert_holds


def test_aliases_count_as_expanded(path):
    item = "1"
    for i in range(12):
        payloads = f"&a{i} {item}" + f", *a{i}" * 9
        item = f"{{fiber: {{coords: {list(range(10))}, payloads: [{payloads}]}}}}"
    path.write_text(f"tensor: {{rank_ids: {list('ABCDEFGHIJKL')}, root: [{item}]}}")
    with pytest.raises(ValueError, match=r"line 1, .*limit of 16,777,216 entries"):
        read(path)


@st.composite
def trees_that_share(draw):
    """Draw a file's data, in which PyYAML will write each repeated list or fiber as an alias."""
    depth, made = draw(st.integers(1, 3)), {}

    def shared(kind, make):
        if kind not in made or draw(st.booleans()):
            made[kind] = make()
        return made[kind]

    def mapping(**members):
        return dict(draw(st.permutations(list(members.items()))))

    def fiber(level):
        n = draw(st.integers(0, 3))
        coords = shared(("coords", n), lambda: draw(st.permutations(range(5)))[:n])
        payloads = shared(("payloads", level, n), lambda: [item(level + 1) for _ in range(n)])
        return mapping(coords=coords, payloads=payloads)

    def item(level):
        if level == depth:
            return draw(st.integers(0, 3))
        return shared(level, lambda: {"fiber": shared(("fiber", level), lambda: fiber(level))})

    return mapping(rank_ids=list("MNK"[:depth]), root=[item(0)], other=made.get(depth - 1))


@given(trees_that_share(), st.sampled_from([True, False, None]))
def test_aliases_expand_as_in_pyyaml(path, tensor, flow):
    def entries(item, above=()):
        if not isinstance(item, dict):
            return {above: item} if item else {}
        pairs = zip(item["fiber"]["coords"], item["fiber"]["payloads"], strict=True)
        return {at: v for c, below in pairs for at, v in entries(below, (*above, c)).items()}

    path.write_text(yaml.dump({"tensor": tensor}, default_flow_style=flow, sort_keys=False))
    with dask.config.set({"array.chunk-size": 64}):
        result = Tensor.from_yaml(path)
    assert_holds(result, entries(tensor["root"][0]))
    assert list(result.data.shape) == result.get_shape()


PEAKS = """
import sys, tracemalloc
from daskheat.fibers import Tensor
Tensor(["K"])
for path in sys.argv[1:]:
    tracemalloc.start()
    Tensor.from_yaml(path)
    print(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
"""


def square_of_aliases(side):
    row = f"&row {{fiber: {{coords: *c, payloads: {[1] * side}}}}}" + ", *row" * (side - 1)
    top = f"fiber: {{coords: &c {list(range(side))}, payloads: [{row}]}}"
    return f"tensor: {{rank_ids: [M, K], root: [{top}]}}"


@pytest.mark.slow
def test_reading_takes_100_bytes_an_entry_and_aliases_only_their_text(tmp_path):
    paths = [tmp_path / name for name in ("vector", "matrix", "column", "aliases")]
    for path, shape in zip(paths, [(5000,), (50, 100), (5000, 1)], strict=False):
        dense = np.random.default_rng(0).random(shape)
        Tensor.from_array(dense, list("MK"[: len(shape)])).to_yaml(path)
    paths[-1].write_text(square_of_aliases(1000))
    # In this process, the threads of the tests' cluster would add their allocations.
    peaks = subprocess.check_output([sys.executable, "-c", PEAKS, *paths], text=True).split()
    assert [int(peak) < 100 * 5000 for peak in peaks] == [True] * 4, peaks


def test_aliases_expand_chunk_by_chunk(path):
    path.write_text(square_of_aliases(500))
    with dask.config.set({"array.chunk-size": "1MB"}):
        tensor = Tensor.from_yaml(path)
    assert largest_result(tensor.data) < 1.1e6
    assert tensor.sum().items() == [((), 500**2)]

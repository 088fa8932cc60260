"""fibertree's own test tensors, from the folder that DASKHEAT_FIBERTREE_DATA names."""

import os
from pathlib import Path

import pytest
import yaml

from daskheat.fibers import Tensor

FOLDER = os.environ.get("DASKHEAT_FIBERTREE_DATA", "")
pytestmark = pytest.mark.skipif(not FOLDER, reason="DASKHEAT_FIBERTREE_DATA is not set")

ROWS = {
    "a-splitUniform_2": (lambda a: a.split_uniform(4, depth=2), "M N K.1 K.0", [41, 42, 9, 10]),
    "a-splitNonUniform_1": (
        lambda a: a.split_nonuniform([0, 15, 25], rank_id="N"),
        "M N.1 N.0 K",
        [41, 26, 42, 10],
    ),
    "a-splitEqual_1": (lambda a: a.split_equal(2, depth=1), "M N.1 N.0 K", None),
    "a-splitUnEqual_0": (lambda a: a.split_unequal([2, 1]), "M.1 M.0 N K", None),
    "a-swapRanks_1": (lambda a: a.swap_ranks(depth=1), "M K N", [41, 10, 42]),
    "b-floordiv": (lambda b: b // 4, "M.1 M.0 N", [17, 20, 10]),
    "b-truediv": (lambda b: b / 4, "M.1 M.0 N", None),
}


def load(name):
    return Tensor.from_yaml(Path(FOLDER, f"{name}.yaml"))


@pytest.mark.parametrize("name", ROWS)
def test_transform(name):
    operation, rank_ids, shape = ROWS[name]
    result, expected = (
        operation(load(f"tensor_transform-{name[0]}")),
        load(f"tensor_transform-{name}"),
    )
    assert result == expected
    assert result.root() == expected.root()
    assert result.rank_ids == rank_ids.split()
    assert shape is None or result.get_shape() == shape


def test_matrix():
    matrix = load("test_tensor-1")
    assert (matrix.rank_ids, matrix.get_shape()) == (["M", "K"], [7, 4])


def test_scalar():
    scalar = load("tensor_0d")
    assert (scalar.rank_ids, scalar.root(), scalar.items()) == ([], 2, [((), 2)])


def test_activations():
    assert sum(value for _, value in load("conv-activations-a").root()) == 12


def test_every_file_is_written_back_with_the_same_tree(tmp_path):
    paths = sorted(Path(FOLDER).glob("*.yaml"))
    assert paths
    for path in paths:
        Tensor.from_yaml(path).to_yaml(copy := tmp_path / path.name)
        theirs, ours = (yaml.safe_load(p.read_bytes())["tensor"] for p in (path, copy))
        assert {key: ours[key] for key in theirs} == theirs, path.name

"""What was written, by any release or in another spelling, is read back."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from daskheat.fibers import Tensor
from tests.support.tensor_files import CLEAN, Contents, read, state, write
from tests.support.tensors import same


@st.composite
def contents(draw):
    widths = draw(st.lists(st.integers(1, 2), max_size=3))
    names = st.sampled_from(["NO", "1e-3", "yes", "010", "null", "~", "a: #'\"\\"]) | st.text()
    ids = iter(draw(st.lists(names, min_size=6, max_size=6, unique=True)))
    rank_ids = [next(ids) if n == 1 else [next(ids), next(ids)] for n in widths]
    values = draw(
        st.sampled_from(
            [st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(), st.complex_numbers()]
        )
    )
    coord = st.integers(0, 3)
    points = st.tuples(*(coord if n == 1 else st.tuples(coord, coord) for n in widths))
    items = sorted(draw(st.dictionaries(points, values, min_size=not widths, max_size=6)).items())
    shape = draw(st.sampled_from([None, [4 if n == 1 else (4, 9) for n in widths]]))
    return Contents(rank_ids, shape, draw(names), draw(values), items)


@given(contents())
@example(Contents(["M"], None, "\N{SNAKE}\x85\ufeff\n", 0.0, [((0,), 1e-7), ((1,), 1e22)]))
def test_both_yaml_versions_read_back_what_is_written(path, written):
    write(path, written)
    stored = [item for item in written.items if not same(item[1], written.default)]
    assert repr(read(path)) == repr(written._replace(items=stored))
    old = yaml.safe_load(path.read_text("ascii"))["tensor"]
    assert (old["rank_ids"], old["name"]) == (written.rank_ids, written.name)

    def leaves(item):
        if isinstance(item, dict) and "fiber" in item:
            return [leaf for payload in item["fiber"]["payloads"] for leaf in leaves(payload)]
        return [complex(**item) if isinstance(item, dict) else item]

    assert repr(leaves(old["root"][0])) == repr([value for _, value in written.items])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Tensor([]),
        lambda: Tensor([], default=math.nan),
        lambda: Tensor.from_uncompressed([], 0, default=3),
        lambda: Tensor(["M", "N"], shape=[0, 5], name="010", default=0.0),
        lambda: Tensor.from_uncompressed(["M"], [True, False]),
        lambda: Tensor.from_uncompressed(["M"], [0, math.nan, -math.inf], default=math.nan),
        lambda: Tensor.from_uncompressed(["M"], [1j, 0, 2]),
        lambda: Tensor.from_array(np.array([1, 2**64 - 1], np.uint64), ["M"]),
        lambda: Tensor.from_array(np.array([1, 2], np.uint64), ["M"], default=2**64 - 1),
        lambda: Tensor.from_array(np.array([0.1, 0], np.float32), ["M"]),
        lambda: Tensor.from_array(np.arange(12).reshape(2, 3, 2), list("MNK")).flatten_ranks(),
        lambda: Tensor.from_array(np.arange(9), ["M"]).split_uniform(4),
    ],
)
def test_tensors_come_back_whole(path, make):
    make().to_yaml(path)
    assert state(Tensor.from_yaml(path)) == state(make())


def test_the_most_ranks_fit_the_nesting_limit(path):
    deep = Contents([f"R{i}" for i in range(64)], None, "", 0j, [((0,) * 64, 1j)])
    write(path, deep)
    assert read(path) == deep


def test_a_file_of_the_first_release_is_still_read():
    assert read(Path(__file__).parent / "data" / "first-release.yaml") == Contents(
        [["M", "NO"], "K"],
        [(2, 3), 4],
        "caf\xe9 1e-3",
        -1.0,
        [(((0, 2), 1), 1e-7), (((0, 2), 3), math.inf), (((1, 0), 0), 0.0)],
    )


ODD_NAMES = [
    *["NO", "1e-3", "", " ", "~", "<<", "&a:b", "a\x85b", "a\u2028 b", "\N{SNAKE}"],
    *["\0\x1b\x7f\t\r\n", "\ud800", "\ud83d\udc0d", r"\ud800", "\\\udfff", "\ufdd0ud800"],
    *["\ufeff\uffff", "'\"", "x" * 1100],
]


def test_odd_names_in_a_file_of_the_first_release():
    found = read(Path(__file__).parent / "data" / "first-release-names.yaml")
    assert found == Contents(ODD_NAMES, None, "\udc80.mtx", 0, [((1,) * len(ODD_NAMES), 2)])


pieces = st.sampled_from(ODD_NAMES) | st.characters(exclude_categories=[])


@given(st.lists(st.lists(pieces).map("".join), min_size=2, max_size=4, unique=True))
# libyaml reads in blocks of 16 KiB, and these escapes fall on their ends in every way.
@example(["\udc80a" * 20_000, "\\\udc80\\ud800" * 20_000])
def test_any_name_comes_back(path, names):
    written = Contents(names[1:], None, names[0], 0, [])
    write(path, written)
    assert read(path) == written


@pytest.mark.parametrize("quote", ["", "'"])
def test_only_double_quotes_have_escapes(path, quote):
    path.write_text(CLEAN.replace("NO", quote + r"C:\ud800\\ud800" + quote))
    assert read(path).name == r"C:\ud800\\ud800"


def test_utf_16(path):
    path.write_text(CLEAN.replace("NO", "caf\xe9"), "utf-16")
    assert read(path).name == "caf\xe9"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "  # caf\xe9\r\n"),
        "%YAML 1.2\n---\n" + CLEAN + "...\n",
        CLEAN + "---\n",
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace("[0, 2]\n", "&c-d [0, 2]\n").replace("[0, 2],", "*c-d,"),
        CLEAN.replace("  shape: [4, 3]\n", "") + "  shape: [4, 3]\n",
        CLEAN.replace("  rank_ids: [M, K]\n", "") + "  rank_ids: [M, K]\n",
        "k: &k coords\nv: &v 6\n" + CLEAN.replace("coords:", "*k :").replace("6]", "*v]"),
        "&all\n" + CLEAN.replace("root:", "root: &root") + "copy: *root\n",
        CLEAN + "  comment: ignored\n",
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("0.001", "+.01E-1"),
        CLEAN.replace("[0, 2], payloads: [5, 6]", "[2, 0], payloads: [6, 5]"),
        CLEAN.replace("[0, 2]\n", "&c [0, 2]\n").replace("[0, 2],", "*c,"),
        yaml.dump(yaml.safe_load(CLEAN.replace("NO", "'NO'")), default_flow_style=True),
        yaml.dump(yaml.safe_load(CLEAN.replace("NO", "'NO'")), default_flow_style=False),
    ],
)
def test_other_spellings(path, text):
    path.write_bytes(text.encode())
    items = [((0, 1), 0.001), ((2, 0), 5.0), ((2, 2), 6.0)]
    assert state(Tensor.from_yaml(path)) == repr((["M", "K"], [4, 3], "NO", 0.0, items))


@pytest.mark.parametrize("last", [True, 2, 2**63, 0.5, 1j])
def test_a_late_value_widens_the_earlier_ones(path, last):
    values = [True] * 1500 + [last]
    write(path, Contents(["K"], None, "", 0, [((i,), v) for i, v in enumerate(values)]))
    assert repr([value for _, value in read(path).items]) == repr(list(map(type(last), values)))


@pytest.mark.parametrize("shape", ["", "  shape: [12, 2]\n"])
@pytest.mark.parametrize("is_shape_last", [False, True])
def test_ranks_flattened_to_one_integer(path, shape, is_shape_last):
    leaf = "{fiber: {coords: [1], payloads: [%d]}}"
    root = f"  root: [fiber: {{coords: [3, 11], payloads: [{leaf % 5}, {leaf % 6}]}}]\n"
    rest = root + shape if is_shape_last else shape + root
    path.write_text(f"tensor:\n  rank_ids: [[M, N], K]\n{rest}")
    a = Tensor.from_yaml(path)
    assert (a.rank_ids, a.get_shape()) == ([["M", "N"], "K"], [12, 2])
    assert a.items() == [((3, 1), 5), ((11, 1), 6)]
    assert a.sum([["M", "N"]]).items() == [((1,), 11)]
    assert a.swizzle_ranks(["K", ["M", "N"]]) == a.swap_ranks()
    assert a.with_rank_ids([["I", "J"], "L"]).rank_ids == [["I", "J"], "L"]
    assert (a.root().rank_ids, a.with_root(a.root())) == (a.rank_ids, a)
    assert pickle.loads(pickle.dumps(a)).rank_ids == a.rank_ids
    tiles = a.split_uniform(4, rank_id=["M", "N"], relative_coords=True)
    assert tiles.rank_ids == [["M.1", "N.1"], ["M.0", "N.0"], "K"]
    assert tiles.items() == [((0, 3, 1), 5), ((8, 3, 1), 6)]
    with pytest.raises(ValueError, match=r"one integer.*split_uniform"):
        a.unflatten_ranks()
    a.to_yaml(path)
    assert state(Tensor.from_yaml(path)) == state(a)

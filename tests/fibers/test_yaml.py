import errno
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from daskheat.fibers import Fiber, Tensor
from daskheat.fibers.files import format as yaml_format
from daskheat.fibers.files.format import Contents, write
from tests.support.graphs import largest_result
from tests.support.tensors import assert_holds, same

CLEAN = """\
tensor:
  rank_ids: [M, K]
  shape: [4, 3]
  name: NO
  root:
    - fiber:
        coords: [0, 2]
        payloads:
          - fiber: {coords: [1], payloads: [0.001]}
          - fiber: {coords: [0, 2], payloads: [5, 6]}
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("yaml") / "a.yaml"


def read(path):
    t = Tensor.from_yaml(path)
    return Contents(t.rank_ids, t.get_shape(authoritative=True), t.name, t.default, t.items())


def state(t):
    return repr((t.rank_ids, t.get_shape(authoritative=True), t.name, t.default, t.items()))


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


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (CLEAN, "# nothing", "line 1: .*empty"),
        (CLEAN, "[1]", "line 1, .*must be a mapping"),
        (CLEAN, CLEAN + "---\n" + CLEAN, "line 12, .*second document"),
        (CLEAN, "[" * 300, "line 1, column 201: .*nesting"),
        (CLEAN, "%YAML 1.9\n---\na: 1", "line 1, .*invalid YAML"),
        (CLEAN, "%OTHER directive\n---\n" + CLEAN, "line 1, column 7: .*unknown directive"),
        ("name: NO", "&a:b default: 5", "line 4, column 3: name an anchor with"),
        ("NO", "&a?b NO", "line 4, column 9: name an anchor with"),
        ("[1]", "&c.d [1]", "line 9, column 31: .*name an anchor with"),
        ("name: NO", "[name]: NO", "line 4, column 3: a key must be text"),
        ("tensor", "matrix", "line 1, .*lacks the key 'tensor'"),
        ("rank_ids", "ranks", "line 2, .*lacks the key 'rank_ids'"),
        ("root", "top", "line 2, .*lacks the key 'root'"),
        ("{coords: [1], ", "{", "line 9, .*lacks the key 'coords'"),
        ("name: NO", "shape: [1]", "line 4, .*'shape' is repeated"),
        ("name: NO", "default:", "line .*default must be a number.*nothing"),
        ("name: NO", "<<: {}", "line 4, .*merge key"),
        ("NO", "caf\xe9", "offset 55: .*on line 4.*UTF-8"),
        ("NO", r'"\UFFFFFFFF"', "line 4, .*invalid YAML"),
        ("NO", "!!python/name:math.pi ''", "line 4, .*tag"),
        ("NO", "&a [*a]", "line 4, .*recursive"),
        ("NO", "*a", "line 4, .*no anchor"),
        ("[5, 6]", "\t[5, 6", "line 10, .*invalid YAML"),
        ("  name", "\tname", "line 4, column 1: .*spaces, not tabs"),
        ("  root", "root", "line 2, .*lacks the key 'root'"),
        ("NO", "N\0", "offset 52: .*remove them"),
        ("[5, 6]", "[5, 6", "line 10, .*invalid YAML"),
        ("[5, 6]", "[5]", "line 10, .*2 coords but 1 payloads"),
        ("[M, K]", "[M, M]", "line 2, .*distinct"),
        ("[4, 3]", "[4]", "line 3, .*1 extents"),
        ("[4, 3]", "[4, 2]", "line 10, column 33: .*2 of rank 'K' is outside"),
        ("K]\n  shape: [4, 3]", "K, N]\n", "line 9, .*wrong depth.*'N'"),
        (", K]\n  shape: [4, 3]", "]\n", "line 9, .*wrong depth.*number"),
        ("[0, 2],", "[2, 2],", "line 10, .*2 is repeated"),
        ("[1]", "[-1]", "line 9, .*negative"),
        ("[1]", "[1.0]", "line 9, .*integer"),
        ("[1]", "[true]", "line 9, .*integer"),
        ("[1]", f"[{2**63}]", "line 9, .*limit"),
        ("0.001", "'1'", "line 9, .*number.*text"),
        ("0.001", "1e999", "line 9, .*too large"),
        ("0.001", str(2**64), "line 9, .*64 bits"),
    ],
    ids=lambda text: text[:20],
)
def test_faults_name_the_file_and_the_place(path, old, new, message):
    path.write_bytes(CLEAN.replace(old, new).encode("latin-1"))
    with pytest.raises(ValueError, match=rf"a\.yaml, {message}"):
        Tensor.from_yaml(path)


@pytest.mark.parametrize("typed", ["default:\xa05", "default\xa0: 5", "\xa0\xa0default: 5"])
def test_a_no_break_space_at_a_key_is_named(path, typed):
    path.write_bytes(CLEAN.replace("name: NO", typed).encode())
    with pytest.raises(ValueError, match=r"line 4\b.*no-break space"):
        read(path)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("rank", ["K", "É"])
def test_a_file_cut_short_names_its_last_line(path, newline, rank):
    path.write_bytes(f"tensor:{newline}  rank_ids: [{rank},".encode())
    with pytest.raises(ValueError, match="line 2, column 16: invalid YAML"):
        read(path)


def test_aliases_count_as_expanded(path):
    item = "1"
    for i in range(12):
        payloads = f"&a{i} {item}" + f", *a{i}" * 9
        item = f"{{fiber: {{coords: {list(range(10))}, payloads: [{payloads}]}}}}"
    path.write_text(f"tensor: {{rank_ids: {list('ABCDEFGHIJKL')}, root: [{item}]}}")
    with pytest.raises(ValueError, match=r"line 1, .*limit of 16,777,216 entries"):
        read(path)


def test_a_shape_after_the_root_still_names_the_place(path):
    path.write_text(CLEAN.replace("  shape: [4, 3]\n", "") + "  shape: [4, 2]\n")
    with pytest.raises(ValueError, match=r"line 9, column 33: .*2 of rank 'K' is outside"):
        read(path)


def test_a_repeat_far_down_a_long_list_names_its_place(path):
    coords = "".join(f"  - {c}\n" for c in [*range(2000, 0, -1), 7, 0])
    path.write_text(f"c: &c\n{coords}tensor: {{rank_ids: [K], root: [fiber: {{coords: *c}}]}}")
    with pytest.raises(ValueError, match="line 2002, column 5: the coordinate 7 is repeated"):
        read(path)


@pytest.mark.parametrize("last", [True, 2, 2**63, 0.5, 1j])
def test_a_late_value_widens_the_earlier_ones(path, last):
    values = [True] * 1500 + [last]
    write(path, Contents(["K"], None, "", 0, [((i,), v) for i, v in enumerate(values)]))
    assert repr([value for _, value in read(path).items]) == repr(list(map(type(last), values)))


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


def test_a_large_file_is_refused(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(yaml_format.MOST_BYTES + 1)
    with pytest.raises(ValueError, match=r"large: .*limit of 67,108,864 bytes"):
        read(tmp_path / "large")


def test_failed_writes_keep_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "a.yaml").write_text("old")
    with pytest.raises(ValueError, match="negative"):
        write(path, Contents(["M"], None, "", 0, [((-1,), 1)]))
    monkeypatch.setattr(yaml_format, "MOST_BYTES", 200)
    with pytest.raises(ValueError, match="limit of 200 bytes"):
        Tensor.from_array(np.arange(99), ["M"]).to_yaml(path)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*a\.yaml"):
        Tensor(["M"]).to_yaml(path)
    with pytest.raises(FileNotFoundError, match=r"b\.yaml"):
        Tensor(["M"]).to_yaml(tmp_path / "missing" / "b.yaml")
    with pytest.raises(ValueError, match="not a regular file"):
        Tensor(["M"]).to_yaml(tmp_path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_writing_keeps_links_and_permissions(tmp_path):
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "link").symlink_to("target")
    Tensor.from_fiber(Fiber([1], [2])).to_yaml(link)
    assert link.is_symlink()
    assert (read(target).items, target.stat().st_mode & 0o777) == ([((1,), 2)], 0o640)

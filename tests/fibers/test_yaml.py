import errno
import math
import os
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from daskheat.fibers import Fiber, Tensor, yaml_format
from daskheat.fibers.yaml_format import Contents, read, write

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
@example(Contents(["M"], None, "\N{SNAKE}\x85\ufeff\n", 0, [((0,), 1e-7), ((1,), 1e22)]))
def test_both_yaml_versions_read_back_what_is_written(path, written):
    write(path, written)
    assert repr(read(path)) == repr(written)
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
    deep = Contents([f"R{i}" for i in range(64)], None, "", 0, [((0,) * 64, 1j)])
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


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "  # caf\xe9\r\n"),
        "%YAML 1.2\n---\n" + CLEAN + "...\n",
        CLEAN + "---\n",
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
        ("tensor", "matrix", "line 1, .*lacks the key 'tensor'"),
        ("rank_ids", "ranks", "line 2, .*lacks the key 'rank_ids'"),
        ("root", "top", "line 2, .*lacks the key 'root'"),
        ("{coords: [1], ", "{", "line 9, .*lacks the key 'coords'"),
        ("name: NO", "shape: [1]", "line 4, .*'shape' is repeated"),
        ("name: NO", "default:", "line .*default must be a number.*nothing"),
        ("name: NO", "<<: {}", "line 4, .*merge key"),
        ("NO", "caf\xe9", "offset 54: .*UTF-8"),
        ("NO", r'"\UFFFFFFFF"', "line 4, .*invalid YAML"),
        ("NO", "!!python/name:math.pi ''", "line 4, .*tag"),
        ("NO", "&a [*a]", "line 4, .*recursive"),
        ("NO", "*a", "line 4, .*no anchor"),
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


def test_aliases_count_as_expanded(path):
    item = "1"
    for i in range(12):
        payloads = f"&a{i} {item}" + f", *a{i}" * 9
        item = f"{{fiber: {{coords: {list(range(10))}, payloads: [{payloads}]}}}}"
    path.write_text(f"tensor: {{rank_ids: {list('ABCDEFGHIJKL')}, root: [{item}]}}")
    with pytest.raises(ValueError, match=r"line 1, .*limit of 16,777,216 entries"):
        read(path)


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

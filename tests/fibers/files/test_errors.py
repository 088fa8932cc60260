"""A fault in a file is named with its place."""

import pytest

from daskheat.fibers import Tensor
from daskheat.fibers.files import reader
from tests.support.tensor_files import CLEAN, read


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
        ("[M, K]", "[M, []]", "line 2, column 17: a rank id is missing"),
        ("[4, 3]", "[4, [3, 3]]", "line 3, .*extent of rank 'K' must be an integer"),
        ("[1]", "[[1]]", "line 9, column 30: .*an integer or a list of two or more"),
        ("[1]", "[[1, 2]]", "line 9, column 30: .*of rank 'K' must be an integer"),
        ("0.001", "{real: 1}", "line 9, column 45: .*{real, imag}"),
        (CLEAN[CLEAN.index("root") :], "root: []", "line 5, .*one item, got 0"),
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


def test_a_shape_after_the_root_still_names_the_place(path):
    path.write_text(CLEAN.replace("  shape: [4, 3]\n", "") + "  shape: [4, 2]\n")
    with pytest.raises(ValueError, match=r"line 9, column 33: .*2 of rank 'K' is outside"):
        read(path)


def test_a_repeat_far_down_a_long_list_names_its_place(path):
    coords = "".join(f"  - {c}\n" for c in [*range(2000, 0, -1), 7, 0])
    path.write_text(f"c: &c\n{coords}tensor: {{rank_ids: [K], root: [fiber: {{coords: *c}}]}}")
    with pytest.raises(ValueError, match="line 2002, column 5: the coordinate 7 is repeated"):
        read(path)


def test_a_large_file_is_refused(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(reader.MOST_BYTES + 1)
    with pytest.raises(ValueError, match=r"large: .*limit of 67,108,864 bytes"):
        read(tmp_path / "large")

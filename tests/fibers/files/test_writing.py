"""Writing replaces a file whole, or leaves it as it was."""

import errno
import os

import numpy as np
import pytest

from daskheat.fibers import Fiber, Tensor
from daskheat.fibers.files import writer
from tests.support.tensor_files import Contents, read, write


def test_failed_writes_keep_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "a.yaml").write_text("old")
    with pytest.raises(ValueError, match="negative"):
        write(path, Contents(["M"], None, "", 0, [((-1,), 1)]))
    monkeypatch.setattr(writer, "MOST_BYTES", 200)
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

"""The pages' ``pycon`` blocks run, and what they name exists. `make docs` checks the rest."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```pycon\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def name(page):
    return page.relative_to(ROOT).as_posix()


def examples_only(text):
    """Blank all but the blocks, so that a failure gives the page's own line number."""
    kept, end = [], 0
    for block in BLOCK.finditer(text):
        kept += ["\n" * text.count("\n", end, block.start(1)), block[1]]
        end = block.end(1)
    return "".join(kept)


@pytest.mark.parametrize("page", [p for p in PAGES if b"```pycon" in p.read_bytes()], ids=name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = examples_only(page.read_text(encoding="utf-8"))
    test = doctest.DocTestParser().get_doctest(source, {}, name(page), str(page), 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    report = []
    results = doctest.DocTestRunner(verbose=False, optionflags=flags).run(test, out=report.append)
    assert results.attempted
    assert not results.failed, "".join(report)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_to_pages(page):
    links = re.findall(r"\]\(([\w./-]+\.md)[#)]", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_named_files_exist(page):
    text = page.read_text(encoding="utf-8")
    paths = re.findall(r"\b(?:examples|tests|benchmarks)/[\w/]+\.(?:py|ipynb)\b", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_readme_lists_every_page_and_example():
    readme = PAGES[0].read_text(encoding="utf-8")
    pages = [name(page) for page in PAGES[1:] if page.name != "index.md"]
    assert [page for page in pages if f"({page})" not in readme] == []
    table = readme.partition("## Examples")[2].partition("\n## ")[0]
    examples = {path.name for path in (ROOT / "examples").glob("*.*py*")} - {"demo.py"}
    assert set(re.findall(r"`(\w+\.(?:py|ipynb))`", table)) == examples


@pytest.mark.parametrize("part", ["", ".fft", ".linalg", ".decomposition", ".fibers", ".xarray"])
def test_reference_lists_every_public_name(part):
    module = f"daskheat{part}"
    sections = (ROOT / "docs/api.md").read_text(encoding="utf-8").split(".. currentmodule:: ")
    own = "".join(section for section in sections if section.startswith(module + "\n"))
    listed = re.findall(r"^\.\. auto(?:function|class):: (\w+)", own, re.MULTILINE)
    assert sorted(listed) == sorted(
        set(importlib.import_module(module).__all__) - ({"fft", "linalg"} if not part else set())
    )

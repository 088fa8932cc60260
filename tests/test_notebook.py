"""The notebooks run from top to bottom, and a real kernel completes and explains ``x.heat``."""

import inspect
import os
import re
from pathlib import Path

import pytest

import daskheat as dh

pytestmark = pytest.mark.slow

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

TOUR = Path(__file__).parents[1] / "examples" / "tour.ipynb"
#: The public functions whose subject is one Dask array.
METHODS = {
    name: function
    for module in (dh, dh.fft, dh.linalg)
    for name in module.__all__
    if inspect.isfunction(function := getattr(module, name))
    and {"x", "a", "A", "w"} & set(inspect.signature(function).parameters)
}


@pytest.fixture
def runner(tmp_path, monkeypatch):
    """Make a notebook's client, whose kernel knows nothing of the user's own settings."""
    pytest.importorskip("ipykernel")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("PYTHONPATH", str(TOUR.parents[1]), prepend=os.pathsep)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    return lambda notebook: nbclient.NotebookClient(notebook, timeout=120)


@pytest.mark.parametrize("path", sorted(TOUR.parent.glob("*.ipynb")), ids=lambda path: path.name)
def test_each_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_the_tour_runs(runner):
    for module in "bokeh", "matplotlib", "zarr":
        pytest.importorskip(module)
    notebook = runner(nbformat.read(TOUR, as_version=4)).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert "http://127.0.0.1:" in "".join(output.get("text", "") for output in outputs)
    shown = [output.data for output in outputs if "data" in output]
    pictures = [data["text/html"] for data in shown if "<svg" in data.get("text/html", "")]
    for title in "SplitTiles", "SquareDiagTiles", "BlockGrid", "QRFactorization":
        assert any(title in picture for picture in pictures)
    assert any("image/png" in data for data in shown)
    assert "qr-panel" in shown[-1]["text/plain"]


@pytest.mark.parametrize(("name", "pictures"), [("climate", 4), ("modes", 3)])
def test_a_guide_passes_its_own_checks_and_draws(name, pictures, runner):
    notebook = runner(nbformat.read(TOUR.with_stem(name), as_version=4)).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == pictures


def test_tab_and_question_mark(runner):
    client = runner(nbformat.v4.new_notebook())
    with client.setup_kernel():

        def ask(request, *args):
            reply = client.wait_for_reply(getattr(client.kc, request)(*args))["content"]
            assert reply["status"] == "ok", reply
            return reply

        def offered(typed):
            return {match.split(".")[-1] for match in ask("complete", typed)["matches"]}

        ask("execute", "import dask.array as da, daskheat; x = da.ones((4, 4))")
        assert offered("x.heat.") == set(METHODS)
        for name, function in METHODS.items():
            [page] = ask("execute", f"x.heat.{name}?")["payload"]
            text = re.sub(r"\x1b\[[\d;]*m", "", page["data"]["text/plain"])
            assert inspect.getdoc(function) in text
        # Without Jedi, IPython looks through no property; the manual gives this way round.
        ask("execute", "%config Completer.use_jedi = False\nheat = x.heat")
        assert offered("heat.") == set(METHODS)

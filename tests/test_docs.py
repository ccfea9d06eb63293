"""Each page's examples run, in order, in an empty folder."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from conformal_core.plugin.registry import registry
from tests.data import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
GENERATOR = runpy.run_path(str(ROOT / "docs" / "generate.py"))
# Installing is tried in real environments by test_registry.py and by CI.
INSTALLING = re.compile(r"^(pip|make|dask) ", re.M)


def examples(page):
    text = GENERATOR["MARKED"].sub("", page.read_text(encoding="utf-8"))
    blocks = re.findall(r"^```(python|sh|toml|text)\n(.*?)^```", text, re.M | re.S)
    return [(language, code) for language, code in blocks if not INSTALLING.search(code)]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page)], ids=lambda page: page.name
)
def test_the_examples_run(page, conformal, capsys, monkeypatch, request):
    """A `text` block after an example is part of what that example prints, and they draw its pictures."""
    monkeypatch.setattr(registry(), "entries", dict(registry().entries))
    scope, printed = {"__name__": "example"}, ""
    for language, code in examples(page):
        if language == "python":
            exec(code, scope)
            printed = capsys.readouterr().out
        elif language == "toml":
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
        elif language == "text":
            assert code in printed, printed
        else:
            for line in code.replace("\\\n", "").splitlines():
                program, *words = shlex.split(line, comments=True)
                status, printed, complaint = conformal(*words)
                assert (program, status) == ("conformal", 0), complaint
    for name in re.findall(r"^!\[.*\]\((\w+\.png)\)", page.read_text(encoding="utf-8"), re.M):
        picture = Path(name).read_bytes()
        if request.config.getoption("--redraw"):
            page.with_name(name).write_bytes(picture)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_parts_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert GENERATOR["filled"](text) == text, "run `make docs`"

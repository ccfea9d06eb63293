import json
import site
import subprocess
import sys
import venv
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from conformal_core import cli

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=20_000
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--redraw", action="store_true", help="replace the pictures in docs/")


@pytest.fixture
def rng():
    return np.random.default_rng(2024)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def complaint(self):
        """The one line that bad input gets."""
        assert self.status == 2, self.out
        (line,) = [line for line in self.err.splitlines() if not line.startswith("Compiling")]
        return line


@pytest.fixture
def conformal(capsys, tmp_path, monkeypatch):
    """Run the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        return Outcome(cli.run([str(word) for word in words]), *capsys.readouterr())

    return run


class Environment:
    """A real virtual environment that also sees this one's packages."""

    def __init__(self, folder):
        venv.create(folder)
        self.python = folder / "bin" / "python"
        (self.packages,) = folder.glob("lib/*/site-packages")
        lines = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
        (self.packages / "parent.pth").write_text("".join(lines))

    def install(self, project):
        options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
        subprocess.run(
            [sys.executable, "-m", "pip", "--python", self.python, "install", *options, project],
            check=True,
        )

    def run(self, *words):
        done = subprocess.run([self.python, *map(str, words)], capture_output=True, text=True)
        return Outcome(done.returncode, done.stdout, done.stderr)

    def conformal(self, *words):
        return self.run("-m", "conformal_core.cli", *words)


@pytest.fixture
def environment(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Environment(tmp_path_factory.mktemp("environment"))

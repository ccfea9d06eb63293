"""The manual's two studies, with classes that exist only in the user's own process."""

from pathlib import Path

from tests.data import ROOT
from tests.test_docs import examples

ENDING = """
import tomllib
from distributed import LocalCluster

if __name__ == "__main__":
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster:
        for name in "bets.toml", "measures.toml":
            study = tomllib.loads(open(name).read()) | {"seeds": 2}
            ways = {"jobs": 1}, {"jobs": 2}, {"scheduler": cluster.scheduler_address}
            one, two, there = ([row | {"seconds": 0} for row in compare(study, **way).rows] for way in ways)
            print(one == two == there, "failure" in one[0])
"""


def test_they_give_the_same_rows_on_one_core_on_two_and_on_dask(environment):
    script = ""
    for language, code in examples(ROOT / "docs" / "comparing.md"):
        if language == "toml":
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
        elif language == "python" and "compare(" not in code:
            script += code.replace(
                "\nrows.with_columns", '\nif __name__ == "__main__": rows.with_columns'
            )
    Path("manual.py").write_text(script + ENDING)
    outcome = environment.run("manual.py")
    assert outcome.out.split() == ["True", "False"] * 2, outcome.err

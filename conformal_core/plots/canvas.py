"""One style for every plot, in which users' text stays text."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from conformal_core.files.writing import printable, write
from conformal_core.types import ConformalError

FORMATS = (".png", ".svg", ".pdf", ".jpg")
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6B4C9A", "#666666"]
STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}


def check_format(path: Path | None) -> None:
    if path is not None and path.suffix.lower() not in FORMATS:
        raise ConformalError(f"Cannot draw {path}: its name must end in {', '.join(FORMATS)}.")


@contextlib.contextmanager
def styled() -> Iterator[None]:
    import matplotlib

    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@contextlib.contextmanager
def canvas(path: str | Path | None, width: float, height: float) -> Iterator[Any]:
    """A figure, which is written to any `path` when the block ends."""
    from conformal_core.plots.figure import StyledFigure

    check_format(target := None if path is None else Path(path))
    with styled():
        yield (figure := StyledFigure(figsize=(width, height), dpi=150, layout="constrained"))
    if target:
        figure.savefig(picture := io.BytesIO(), format=target.suffix[1:].lower())
        write(target, picture.getvalue())


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def caption(text: object, longest: int = 60) -> str:
    shown = printable(text)
    return shown if len(shown) <= longest else shown[: longest - 1] + "…"


def legend(holder: Any, entries: Sequence[tuple[Any, object]], **options: Any) -> None:
    # matplotlib drops an entry that starts with an underscore, so set the text afterwards.
    drawn = holder.legend([handle for handle, _ in entries], ["entry"] * len(entries), **options)
    for text, (_, name) in zip(drawn.get_texts(), entries, strict=True):
        text.set_text(caption(name))

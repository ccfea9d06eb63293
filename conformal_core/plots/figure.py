"""The figure that plots return."""

import io
from typing import Any

from matplotlib.figure import Figure

from conformal_core.plots.canvas import styled


class StyledFigure(Figure):
    """It keeps its style whenever it is saved, and shows itself in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(picture := io.BytesIO(), format="png", dpi=100)
        return picture.getvalue()

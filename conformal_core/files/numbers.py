"""Turn a column of text into numbers, without guessing."""

import attrs
import numpy as np
import polars as pl

from conformal_core.types import Floats

MISSING = {"", "na", "n/a", "#n/a", "#na", "nan", "null", "none", "-", "?", "."}
# What a spreadsheet's failed formulas leave.
MISSING |= {"#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "#spill!", "#calc!"}
SPELLINGS = {"true": "1", "false": "0"}


class BadCell(Exception):
    def __init__(self, row: int, cause: str, is_general: bool = False) -> None:
        self.row, self.cause = row, cause
        self.is_general = is_general  # whether it is the whole column's fault


@attrs.define
class Numbers:
    """Reads one column, chunk by chunk, and remembers its decimal mark once that is certain."""

    separator: str
    decimal: str | None
    skip_missing: bool
    skip_text: bool

    def read(self, cells: pl.Series) -> Floats:
        """Floats, with NaN for missing values if those are allowed."""
        if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
            cells = cells.cast(pl.String, strict=False)
        values = cells.cast(pl.Float64, strict=False)
        is_doubtful = self.decimal == "," or (self.decimal is None and self.separator == ";")
        if cells.dtype == pl.String and (values.null_count() or is_doubtful):
            values = self._respelled(cells).cast(pl.Float64, strict=False)
        floats: Floats = values.to_numpy()
        if len(unread := np.flatnonzero(~np.isfinite(floats))):
            typed = cells.gather(unread).cast(pl.String).fill_null("").str.strip_chars()
            is_missing = typed.str.to_lowercase().is_in(list(MISSING))
            if not (self.skip_text or (self.skip_missing and is_missing.all())):
                first = (~is_missing).arg_max() or 0 if self.skip_missing else 0
                cause = (
                    f'"{typed[first][:60]}" is not a number'
                    if typed[first]
                    else "the cell is empty"
                )
                cure = " Pass --skip-missing to leave such cells out." if is_missing[first] else ""
                raise BadCell(int(unread[first]), f"{cause}.{cure}")
            return np.where(np.isfinite(floats), floats, np.nan)
        return floats

    def _respelled(self, cells: pl.Series) -> pl.Series:
        text = cells.str.strip_chars().str.strip_chars('"').str.replace("−", "-", literal=True)
        text = text.str.to_lowercase().replace(SPELLINGS)
        self.decimal = self.decimal or self._certain_mark(text)
        mark = self.decimal or ("," if text.str.contains(",").any() else ".")
        group = rf"[{'.' if mark == ',' else ','}' \u00a0\u202f]"
        is_grouped = text.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{mark}]\d*)?$")
        text = text.str.replace_all(group, "").zip_with(is_grouped.fill_null(False), text)
        if mark == ".":
            return text
        return text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)

    def _certain_mark(self, text: pl.Series) -> str | None:
        """The decimal mark, if a cell proves it. Raises if the doubt would change the order."""
        could_group = text.str.contains(r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")
        for mark, other in (".,", ",."):
            proves = text.str.contains(rf"^[^{mark}]*[{mark}]\d*(e[-+]?\d+)?$") & ~could_group
            proves |= text.str.contains(rf"\d[{other}]\d{{3}}[{other}]\d{{3}}$")
            if (proves & text.str.contains(r"\d")).sum() * 2 > (
                text.str.contains("[.,]") & ~could_group
            ).sum():
                return mark
        has_comma = text.str.contains(",", literal=True)
        if self.separator == ";":
            doubtful = could_group & ~has_comma & bool(text.str.contains(r"^[-+]?\d+$|,").any())
        else:
            doubtful = could_group & has_comma
        if doubtful.any():
            row = doubtful.arg_max() or 0
            cure = "Pass --decimal , or --decimal . to name the decimal mark."
            raise BadCell(row, f'"{text[row]}" may be in thousands or in decimals. {cure}')
        return None

"""Numbers as NAEP prints them: halves rounded up, and a symbol where there is nothing to show."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import NamedTuple

import pandas as pd

from naep_pipeline.disclosure.publish import FROM_ROUNDED, ROUGH_ERROR, ROUNDED, UPPER_BOUND

SYMBOLS = {
    "—": "Not available.",
    "†": "Not applicable.",
    "#": "Rounds to zero.",
    "‡": "Reporting standards not met.",
    "!": "Interpret with caution: the standard error is unstable.",
    "~": "Approximate: rounded more coarsely, or worked out from rounded figures, to protect a small group.",
    "*": "Statistically significant.",
}
_STEP = re.compile(ROUNDED.replace("{:g}", r"(?P<step>\S+)"))
_HALF_UP = Context(prec=400, rounding=ROUND_HALF_UP)


class Printed(NamedTuple):
    """An estimate and its standard error, as they stand in a table."""

    estimate: str
    se: str


def rounded(value: float, decimals: int = 0, *, zero: str | None = None) -> str:
    """Round the digits that the CSV file shows, halves away from zero. `zero` stands for what rounds to it."""
    if not math.isfinite(value):
        return "—"
    result = _HALF_UP.quantize(Decimal(repr(float(value))), Decimal(1).scaleb(-decimals))
    if result == 0 and zero:
        return zero
    return ("−" if result < 0 else "") + f"{result.copy_abs():,f}"


def estimate_text(value: float, se: float, flag: str = "", star: bool = False, decimals: int = 0) -> Printed:
    """An estimate with its symbols, and its standard error, which has one more decimal."""
    if flag.startswith("suppressed"):
        return Printed("‡", "(†)")
    estimate, error = rounded(value, decimals, zero="#"), "(†)"
    if math.isfinite(value):
        marks = {"~": is_approximate(flag, decimals), "!": "unstable" in flag, "*": star}
        estimate += "".join(mark for mark, applies in marks.items() if applies)
    if math.isfinite(se):
        error = f"({rounded(se, decimals + 1, zero='#')})" + ("~" if ROUGH_ERROR in flag else "")
    return Printed(estimate, error)


def estimate_cells(
    rows: pd.DataFrame, decimals: int | Sequence[int] = 0, column: str = "estimate"
) -> tuple[list[str], list[str]]:
    """The printed estimates in `column` and their errors, by `flag` and, if it is there, `significant`."""
    flags = rows["flag"].fillna("").tolist()
    stars = rows["significant"].eq(True).tolist() if "significant" in rows else [False] * len(rows)
    places = [decimals] * len(rows) if isinstance(decimals, int) else decimals
    printed = list(map(estimate_text, rows[column].tolist(), rows["se"].tolist(), flags, stars, places))
    return [each.estimate for each in printed], [each.se for each in printed]


def flagged(value: float, decimals: int, flag: str) -> str:
    """A figure that is printed without its standard error, with "~" if its flag calls for that."""
    is_rough = math.isfinite(value) and is_approximate(flag, decimals)
    return rounded(value, decimals) + ("~" if is_rough else "")


def design_effect_text(design_effect: float, flag: str) -> str:
    """One decimal. That of a rounded estimate keeps about one digit, so above 1 its decimal may be off."""
    is_rough = design_effect > 1 and _STEP.search(flag)
    return rounded(design_effect, 1) + ("~" if is_rough else "")


def is_approximate(flag: str, decimals: int) -> bool:
    """Whether a figure that was rounded for confidentiality may be off in the digits that are printed."""
    if FROM_ROUNDED in flag:
        return True
    found = _STEP.search(flag)
    return found is not None and float(found["step"]) > 1.001 * 10.0**-decimals


def p_value(p: float, flag: str = "") -> str:
    """Three decimals. Where the flag says that it is a bound, it is rounded up and follows "≤"."""
    if p < 0.001:
        return "<0.001"
    if UPPER_BOUND in flag and not math.isnan(p):
        return "≤" + rounded(math.ceil(1000 * p - 1e-9) / 1000, 3)
    return rounded(p, 3)


def symbol_key(texts: Iterable[str]) -> str:
    """What the symbols in these printed numbers mean."""
    printed = "".join(texts)
    return " ".join(f"{symbol}\u00a0{meaning}" for symbol, meaning in SYMBOLS.items() if symbol in printed)


def ordinal(number: str) -> str:
    """As in 1st, 11th and 2.5th."""
    if "." in number or number.endswith(("11", "12", "13")):
        return f"{number}th"
    return number + {"1": "st", "2": "nd", "3": "rd"}.get(number[-1], "th")

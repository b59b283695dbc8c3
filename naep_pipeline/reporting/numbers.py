"""Numbers as NAEP prints them: halves rounded up, and a symbol where there is nothing to show."""

import math
import re
from collections.abc import Iterable
from decimal import ROUND_HALF_UP, Context, Decimal

import pandas as pd

from naep_pipeline.disclosure.publish import FROM_ROUNDED, ROUNDED, UPPER_BOUND

SYMBOLS = {
    "—": "Not available.",
    "†": "Not applicable.",
    "#": "Rounds to zero.",
    "‡": "Reporting standards not met.",
    "!": "Interpret with caution: the standard error is unstable.",
    "~": "Approximate: rounded more coarsely, or worked out from rounded figures, to protect a small group.",
    "*": "Statistically significant.",
}
_STEP = re.compile(ROUNDED.replace("{:g}", r"(\S+)"))
_HALF_UP = Context(prec=400, rounding=ROUND_HALF_UP)


def rounded(value: float, decimals: int = 0, *, zero: str | None = None) -> str:
    """Round the digits that the CSV file shows, halves away from zero. `zero` stands for what rounds to it."""
    if not math.isfinite(value):
        return "—"
    result = _HALF_UP.quantize(Decimal(repr(float(value))), Decimal(1).scaleb(-decimals))
    if result == 0 and zero:
        return zero
    return ("−" if result < 0 else "") + f"{result.copy_abs():,f}"


def estimate_text(value: float, se: float, flag: str = "", star: bool = False, decimals: int = 0) -> tuple[str, str]:
    """An estimate with its symbols, and its standard error, which has one more decimal."""
    if flag.startswith("suppressed"):
        return "‡", "(†)"
    marks = (
        "~" * is_approximate(flag, decimals) + "!" * ("unstable" in flag) + "*" * star if math.isfinite(value) else ""
    )
    error = rounded(se, decimals + 1, zero="#") if math.isfinite(se) else "†"
    return rounded(value, decimals, zero="#") + marks, f"({error})"


def is_approximate(flag: str, decimals: int) -> bool:
    """Whether a figure that was rounded for confidentiality may be off in the digits that are printed."""
    if "protect" not in flag:
        return False
    step = _STEP.search(flag)
    return FROM_ROUNDED in flag or (step is not None and float(step[1]) > 1.001 * 10.0**-decimals)


def estimate_cells(rows: pd.DataFrame, decimals: int = 0, column: str = "estimate") -> tuple[list[str], list[str]]:
    """`estimate_text` for each row, from `column`, `se` and, if they are there, `flag` and `significant`."""
    flags = rows["flag"].fillna("").tolist() if "flag" in rows else [""] * len(rows)
    stars = rows["significant"].eq(True).tolist() if "significant" in rows else [False] * len(rows)
    parts = zip(rows[column].tolist(), rows["se"].tolist(), flags, stars, strict=True)
    cells = [estimate_text(value, se, flag, star, decimals) for value, se, flag, star in parts]
    return [value for value, _ in cells], [error for _, error in cells]


def p_value(p: float, flag: str = "") -> str:
    """Three decimals, after "≤" where the flag says that it is a bound."""
    if p < 0.001:
        return "<0.001"
    return "≤" + rounded(math.ceil(1000 * p - 1e-9) / 1000, 3) if UPPER_BOUND in flag and p >= 0 else rounded(p, 3)


def symbol_key(texts: Iterable[str]) -> str:
    """What the symbols in these printed numbers mean."""
    printed = "".join(texts)
    return " ".join(f"{symbol}\u00a0{meaning}" for symbol, meaning in SYMBOLS.items() if symbol in printed)


def ordinal(number: str) -> str:
    """As in 1st, 11th and 2.5th."""
    regular = "." in number or number[-2:-1] == "1"
    return number + ("th" if regular else {"1": "st", "2": "nd", "3": "rd"}.get(number[-1], "th"))

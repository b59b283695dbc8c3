"""What the pipeline knows about an assessment programme."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple


class NonResponseRules(NamedTuple):
    """The defaults of the `[items]` keys of the same names."""

    omitted: Literal["fractional", "wrong", "ignore"]
    not_reached: Literal["ignore", "wrong", "ignore-in-calibration"]
    first_trailing_blank: Literal["not-reached", "omitted"]


@dataclass(frozen=True)
class Programme:
    """One programme's conventions. Column names are regular expressions, in lower case.

    Attributes
    ----------
    presets
        Its names under `[design] preset`. `init` proposes the first for a file that has the programme's weight.
    method, sampling_variance, degrees_of_freedom
        Its values of those keys of `[design]`.
    non_response
        Its treatment of missing responses, under each of its names in `[items] rules`.
    columns
        The column of each key of `[data]` and `[design]`, for `init`.
    replicate_weights, plausible_values
        The names of those columns, for `init`, with `#` for each number.
    subscale
        The start that a subscale's plausible values share, where it holds a digit that is not the value's number.
    half_samples
        The starts of replicate weights' names that always come as a whole set of 80 half-samples.
    fully_balanced
        Whether its half-samples are orthogonal. Other surveys may balance theirs only in part.
    min_students, min_strata
        Its values of those keys of `[report]`, where it has rules of its own.
    """

    presets: tuple[str, ...]
    method: str
    sampling_variance: str
    degrees_of_freedom: str
    non_response: Mapping[str, NonResponseRules]
    columns: Mapping[str, str]
    replicate_weights: str
    plausible_values: str
    subscale: str | None = None
    half_samples: tuple[str, ...] = ()
    fully_balanced: bool = False
    min_students: int | None = None
    min_strata: int | None = None

"""Which coefficients each model estimates, which of them items share, and where their estimation starts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from naep_pipeline._core.compiled import Booleans, Floats, Integers
from naep_pipeline.items.coefficients import Coefficients
from naep_pipeline.items.models import Model

HELD = -1
USUAL_GUESSING = 0.2
_USUAL_CEILING = 0.95
_USUAL_SLOPE = 1.4
_ATTENUATION = 1.3  # of a logit at the usual slope, once θ is averaged out


class Estimated(NamedTuple):
    """For each item, whether its slope, c, d, and b with its steps are estimated."""

    slope: Booleans
    guessing: Booleans
    ceiling: Booleans
    difficulty: Booleans


class Unknowns:
    """What is to be estimated of a set of items.

    Parameters
    ----------
    models, max_score
        One for each item.
    is_fixed
        The items that are held at given values; by default, none.
    loadings
        `(n_items, n_dimensions)`: whether an item has a slope on a dimension. By default there is one dimension.
    """

    def __init__(
        self,
        models: Sequence[Model],
        max_score: Integers,
        is_fixed: Booleans | None = None,
        loadings: Booleans | None = None,
    ) -> None:
        self.max_score = max_score
        self.is_fixed = np.zeros(len(models), dtype=bool) if is_fixed is None else is_fixed
        self.loadings = np.ones((len(models), 1), dtype=bool) if loadings is None else loadings
        traits = [(m.slope == "unit", m.slope == "common", m.guessing, m.ceiling, m.adjacent) for m in models]
        self._unit_slope, self._common_slope, guessing, ceiling, self._adjacent = np.array(traits).T.copy()
        free = ~self.is_fixed
        given_slope = self._unit_slope | (self._common_slope & (self._common_slope & self.is_fixed).any())
        self.estimated = Estimated(free & ~given_slope, free & guessing, free & ceiling, free)
        self._has_step = np.arange(max_score.max()) < max_score[:, None]

    @property
    def repeats_a_slope(self) -> Booleans:
        """The 1PL items but the first, whose one slope must count only once."""
        sharing = self._common_slope & self.estimated.slope
        return sharing & (sharing.cumsum() > 1)

    def parameter_numbers(self) -> Integers:
        """For each coefficient, `HELD` or the number of its parameter. Coefficients of one number are equal."""
        slope, guessing, ceiling, difficulty = self.estimated
        slopes = slope[:, None] & self.loadings
        free = np.column_stack([slopes, guessing, ceiling, difficulty[:, None] & self._has_step])
        cells = np.arange(free.size).reshape(free.shape)
        for k, on_dimension in enumerate(slopes.T):
            sharing = on_dimension & self._common_slope
            cells[sharing, k] = cells[sharing.argmax(), k]
        is_first = free.ravel() & (cells.ravel() == np.arange(free.size))
        return np.where(free, is_first.cumsum()[cells] - 1, HELD)

    def starting_coefficients(
        self, counts: Floats, guessing: Floats | float = USUAL_GUESSING, fixed: Coefficients | None = None
    ) -> Coefficients:
        """Usual slopes and asymptotes, with the intercepts that roughly give the `counts` of each score.

        counts: (n_items, n_scores); guessing: where c starts; fixed: the items that are held, in order.
        """
        c = np.where(self.estimated.guessing, guessing, 0.0)[:, None]
        d = np.where(self.estimated.ceiling, _USUAL_CEILING, 1.0)
        counts = counts + 0.5 * (np.arange(counts.shape[1]) <= self.max_score[:, None])
        at_or_above = 1 - counts.cumsum(axis=1)[:, :-1] / counts.sum(axis=1, keepdims=True)
        with np.errstate(all="ignore"):  # beyond an item's last step
            cumulative = _ATTENUATION * logit(np.maximum((at_or_above - c) / (1 - c), at_or_above / 3))
            adjacent = np.log(counts[:, 1:] / counts[:, :-1])
        intercepts = np.where(self._has_step, np.where(self._adjacent[:, None], adjacent, cumulative), np.nan)
        slopes = np.where(self.loadings, np.where(self._unit_slope, 1.0, _USUAL_SLOPE)[:, None], 0.0)
        start = Coefficients.from_parts(slopes, logit(c), logit(d), intercepts, self._adjacent)
        if fixed is not None:
            start.values[self.is_fixed, : fixed.values.shape[1]] = fixed.values
            if (given := self._common_slope & self.is_fixed).any():
                start.slopes[self._common_slope & ~self.is_fixed] = start.slopes[given.argmax()]
        return start

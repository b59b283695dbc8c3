"""Responses that the spec would have us misread: answers taken for scores, and omissions taken for items not given."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from naep_pipeline._core.compiled import Booleans, Floats
from naep_pipeline._core.errors import InputError
from naep_pipeline.data.problems import listing

_INSPECTED = 2_000  # students, evenly spread
_COMPANIONS = 0.7  # the least share of one item's takers who have another, for the two to count as given together
_STRAY_RATE = 0.01  # each such share of omissions that is ignored adds about 0.02 SD to a mean
_UNRELATED = 0.05


def refuse_stray_blanks(blank: Booleans, given: Booleans, jurisdiction: pd.Categorical) -> None:
    """Refuse a jurisdiction with many more blanks than others inside the parts of the test that its students took.

    blank, given: `(n_items, n_students)`; an item is given where it has a score or a code for omitted or not reached.
    """
    if len(jurisdiction.categories) < 2 or len(given) < 2 or not blank.any():
        return
    companion, paired = _companions(given)
    rates = {}
    for code, name in enumerate(jurisdiction.categories):
        rows = np.flatnonzero(jurisdiction.codes == code)
        own = given[:, rows]
        expected = own[companion]  # a student who was given an item's companion was given the item too
        used = paired & expected.any(axis=1) & own.any(axis=1)
        if used.any():
            by_item = np.sort((blank[:, rows] & expected)[used].sum(axis=1) / expected[used].sum(axis=1))
            withdrawn = len(by_item) // 10  # the worst tenth, as some items are withdrawn for some students
            rates[name] = by_item[: len(by_item) - withdrawn].mean()
    usual = np.quantile(list(rates.values()) or [0], 0.25, method="lower")
    if high := [f"{name} ({rate:.1%})" for name, rate in rates.items() if rate > _STRAY_RATE + 3 * usual]:
        raise InputError(
            f"In {listing(high)}, many responses are blank among the items that a student was given, against "
            f"{usual:.1%} elsewhere. Taken as not presented, omitted items would raise the scores there. Say what the "
            'blanks are: [items] blanks = "by-position" if they are omitted or not reached, or "not-presented".'
        )


def refuse_unkeyed_answers(scores: Floats, names: Sequence[str], assumed: Booleans) -> None:
    """Refuse supposed partial-credit items that, like the numbers of options, do not rise with the other items.

    scores: `(n_items, n_students)`. assumed: the items that count as polytomous only because their values pass 1.
    """
    if assumed.sum() < 3:
        return
    sample = pd.DataFrame(scores[:, :: 1 + scores.shape[1] // _INSPECTED].T)
    standard = (sample - sample.mean()) / sample.std()
    total, unrelated = standard.sum(axis=1), []
    for j in np.flatnonzero(assumed & (standard.count() >= 100)).tolist():
        with np.errstate(divide="ignore", invalid="ignore"):
            item_rest_correlation = standard[j].corr(total - standard[j])
        if item_rest_correlation < _UNRELATED:
            unrelated.append(names[j])
    if len(unrelated) >= max(3, assumed.sum() / 4):
        raise InputError(
            f"Items {listing(unrelated)} have values above 1 that do not rise with the other items, as the numbers of "
            "chosen options would not. Give each its key and options in the item table. If the values are scores, "
            "give the items a model or max_score there."
        )


def _companions(given: Booleans) -> tuple[np.ndarray, Booleans]:
    """For each item, the other item whose takers most surely have it too, and whether that is sure enough."""
    sample = given[:, :: 1 + given.shape[1] // (5 * _INSPECTED)].astype(np.float32)
    together = sample @ sample.T
    takers = together.diagonal() + 5  # an item that few took is no evidence
    np.fill_diagonal(together, 0)
    shares = together / takers
    return shares.argmax(axis=1), shares.max(axis=1) > _COMPANIONS

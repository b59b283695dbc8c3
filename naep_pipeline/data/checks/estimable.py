"""Items whose parameters the responses cannot determine."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from naep_pipeline.data.problems import Problems, listing


def check_estimable(responses: pd.DataFrame, items: pd.DataFrame, fixed: Collection[str] = ()) -> None:
    """Refuse each item that nobody answered, is constant or has an empty category.

    Parameters
    ----------
    responses
        Scores, one column an item.
    items
        `item` and `max_score`.
    fixed
        The items whose parameters are held, which are not checked.

    Raises
    ------
    InputError
        With a line for each such item.
    """
    problems, held = Problems(), set(fixed)
    for name, top in zip(items["item"], items["max_score"], strict=True):
        if name in held:
            continue
        scores = responses[name].to_numpy()
        seen = [score for score in range(int(top) + 1) if (scores == score).any()]
        drop = "remove it from the item table, or hold its parameters under [calibration] fixed"
        if not seen:
            problems.append(f"Item {name} was answered by nobody. Check its column, {drop}.")
        elif len(seen) == 1:
            problems.append(f"Item {name} is constant: every score is {seen[0]}. Check its key or codes, {drop}.")
        elif len(seen) <= top:
            empty = [score for score in range(int(top) + 1) if score not in seen]
            problems.append(
                f"Item {name} has scores 0 to {top}, but nobody scored {listing(empty)}. {_remedy(seen, top)}"
            )
    problems.refuse()


def _remedy(seen: list[int], top: int) -> str:
    """A recode is spelled out only where the values are known to be scores: the item table has set their range."""
    if top in seen or 0 not in seen:
        return (
            f"Its values are {listing(seen, 12)}. If they are answers or codes, give the item a key or codes in the "
            "item table, and declare those for a missing response under [items]. If they are scores, join each empty "
            "one to a neighbour in the item table's recode column."
        )
    ranks = np.searchsorted(seen, range(int(top) + 1), side="right") - 1
    return f"Put '{' '.join(f'{score}={rank}' for score, rank in enumerate(ranks))}' in the item table's recode column."

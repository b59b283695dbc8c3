"""What the error of a link between years does to estimates and to tests of change."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, t

from naep_pipeline import InputError
from naep_pipeline.comparison import tabulate
from naep_pipeline.estimation import ReportOptions
from naep_pipeline.trend import compare_years, linking_variance
from tests.estimation.samples import JK2, draw, row

REPORT = ReportOptions(by=["sex"], achievement_levels={"basic": 230, "proficient": 260, "advanced": 290})
LINKS = pd.DataFrame(
    {"year": [2, 3, 3], "earlier_year": [1, 2, 1], "method": ["concurrent", "concurrent", "published"]}
    | {"scale": "math", "linking_error": [3.0, 4, 7], "centre": 250, "stretch_error": 0.0, "covariance": 0.0, "df": 9}
)


def tables(year):
    return {name: table.assign(year=year) for name, table in tabulate(*draw(year), JK2, REPORT).items()}


def test_a_band_moves_by_the_densities_at_its_cuts_in_any_order_of_rows():
    estimates = tables(2)["estimates"].query("group == 'girl'").set_index("statistic", drop=False)
    estimates = estimates.rename_axis(None).sort_index()  # advanced, basic, proficient
    value, levels = estimates["estimate"], list(REPORT.achievement_levels)
    density = 100 * norm.pdf(norm.ppf([value[f"at_or_above_{level}"] / 100 for level in levels])) / value["sd"]
    found = np.sqrt(linking_variance(estimates, LINKS))
    bands = ["below_basic", *(f"at_{level}" for level in levels)]
    np.testing.assert_allclose(found[bands], 3 * np.abs(np.diff([0, *density, 0])))
    with pytest.raises(InputError, match="Pass all of a group's estimates"):
        linking_variance(estimates.loc[bands], LINKS)


@pytest.mark.parametrize(("since", "expected"), [(None, 25), (2, 16), (1, 49)])
def test_a_published_error_serves_only_its_own_pair_of_years(since, expected):
    means = tables(3)["estimates"].query("statistic == 'mean'")
    for links in (LINKS, LINKS[::-1]):
        np.testing.assert_allclose(linking_variance(means, links, since), expected)


def test_a_change_pools_three_variances():
    old, new = tables(1), tables(2)
    before, after, change = (
        row(table, group="girl", statistic="mean")
        for table in (old["estimates"], new["estimates"], compare_years(old, new, LINKS)["changes"])
    )
    variances = np.array([before["se"], after["se"], 3]) ** 2
    se, df = np.sqrt(variances.sum()), variances.sum() ** 2 / (variances**2 / [before["df"], after["df"], 9]).sum()
    p = 2 * t.sf(abs(after["estimate"] - before["estimate"]) / se, df)
    assert tuple(change[["se", "df", "p"]]) == pytest.approx((se, df, p))


def test_tables_of_several_years_and_unknown_families_are_refused():
    old, new = tables(1), tables(2)
    both = {name: pd.concat([old[name], new[name]]) for name in old}
    with pytest.raises(InputError, match="of 2 years"):
        linking_variance(both["estimates"], LINKS)
    with pytest.raises(InputError, match="of 2 years"):
        compare_years(old, both, LINKS)
    with pytest.raises(InputError, match="Use single or groups"):
        compare_years(old, new, LINKS, families="Single")

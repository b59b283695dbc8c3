"""Plausible values understate any difference that their model did not hold, so a table of one is refused."""

from collections.abc import Iterable

import pandas as pd

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.drawn import Drawn, Held
from naep_pipeline._core.errors import InputError
from naep_pipeline.data import Assessment, expand
from naep_pipeline.estimation.options import ReportOptions

REFIT = (
    "Plausible values understate differences that their model did not hold. Add it to [report] in the spec and run "
    "again into the same folder, which reuses the calibration; or, stage by stage, pass key_terms=report.terms."
)
_MOST_CROSSED = 4  # a model holds no finer crossing


def require_modelled(values: Iterable[Floats], assessment: Assessment, report: ReportOptions) -> None:
    """Check the values that were drawn here. Bare arrays are taken on trust, like values that come with the data."""
    columns = list(assessment.students)
    for held in {scale.held for scale in values if isinstance(scale, Drawn) and scale.held}:
        for term in (sorted(expand(list(term), columns, "[report]")) for term in report.terms):
            if len(term) <= _MOST_CROSSED and frozenset(term) not in held.terms:
                raise InputError(f"{' × '.join(term)} did not enter the population model directly. {REFIT}")
        if not _holds_jurisdictions(held, assessment):
            raise InputError(
                "These plausible values come from one model of all jurisdictions, and understate the differences "
                "between them. Draw them with `impute`, which fits a model to each."
            )


def _holds_jurisdictions(held: Held, assessment: Assessment) -> bool:
    """A pooled model does if it holds a variable none of whose groups spans two."""
    if held.by_jurisdiction or len(assessment.jurisdictions()) == 1:
        return True
    categorical = assessment.students.select_dtypes("category")
    jurisdiction = pd.Series(assessment.jurisdiction.codes)
    groups = (categorical[name].cat.codes.to_numpy() for name in categorical if {name} in held.terms)
    return any(jurisdiction.groupby(codes).nunique().max() == 1 for codes in groups)

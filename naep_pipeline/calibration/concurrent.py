"""Two years calibrated together. Anchors have one entry in the parameter map, and other items one for their year."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from naep_pipeline._core.weights import relative_weights
from naep_pipeline.calibration.fitting import fit_scales
from naep_pipeline.calibration.informative import read_prior
from naep_pipeline.calibration.inputs import Populations, split_scales
from naep_pipeline.calibration.options import CalibrationOptions
from naep_pipeline.calibration.result import Calibration
from naep_pipeline.data import Assessment
from naep_pipeline.items import ItemParameters
from naep_pipeline.latent import Entries
from naep_pipeline.latent.likelihood import score_matrix

_LATER, _EARLIER = range(2)


def calibrate_concurrently(
    earlier: Assessment, later: Assessment, anchors: Collection[str], options: CalibrationOptions
) -> tuple[ItemParameters, Calibration]:
    """Multiple-group calibration (Bock and Zimowski, 1997), in which each year's jurisdictions are populations.

    Returns the earlier year's item parameters, and the later year's items and populations, on one metric. Each year
    counts by its number of students, whatever the unit of its weights.
    """
    years = later, earlier
    responses = pd.concat([year.calibration_responses for year in years])
    year_of_student = np.repeat([_LATER, _EARLIER], [len(year) for year in years])
    weights = np.concatenate([relative_weights(year.sample.weight, year.students.index) for year in years])
    new, old = (Populations.of(year.jurisdiction, len(year), options) for year in years)
    populations = Populations(np.append(new.labels, old.labels), np.append(new.codes, len(new.labels) + old.codes))
    is_later_population = np.arange(len(populations.labels)) < len(new.labels)

    table = pd.concat([later.items, earlier.items[~earlier.items["item"].isin(anchors)]], ignore_index=True)
    is_later_row = np.arange(len(table)) < len(later.items)
    serves = np.column_stack([is_later_row, ~is_later_row | table["item"].isin(anchors)])
    entries = Entries(responses.columns.get_indexer(table["item"]), serves)
    scores = entries.scores(score_matrix(responses, responses.columns.to_numpy(object)), year_of_student)
    prior = read_prior(options.informative, responses.columns) if options.informative else None

    fitted = fit_scales(split_scales(scores, responses.index, table, None), populations, weights, options, prior)
    calibration = fitted.calibration(np.zeros(len(later.items), dtype=bool), serves[:, _LATER], is_later_population)
    return fitted.parameters[serves[:, _EARLIER]].select(earlier.items["item"]), calibration

"""Informative priors from a pool's history, or from predictions of each item (Ulitzsch and others, 2026)."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from naep_pipeline._core.compiled import Floats
from naep_pipeline._core.errors import InputError, suggest
from naep_pipeline._core.options import InputFrame
from naep_pipeline.calibration.options import InformativePriorOptions, Learner
from naep_pipeline.calibration.priors import NormalPrior
from naep_pipeline.data import read_table
from naep_pipeline.data.parameter_table import read_parameter_table
from naep_pipeline.items import MODELS, ItemParameters
from naep_pipeline.items.cells import NAEP_D, item_names, number_column, with_standard_headers
from naep_pipeline.items.conventions import in_standard_columns

_TRANSFORMED = ("log_a", "b", "logit_c")
_FEWEST_ITEMS = 10
_LOWEST_GUESSING = 0.005  # a 3PL's c that was rounded to 0 has no logit
_FOLDS = 10
_MOST_LEVELS = 200


def read_prior(options: InformativePriorOptions, names: Iterable[str]) -> NormalPrior:
    """The prior that `[calibration.informative]` describes, for the named items."""
    pool, predictions = read_sources(options)
    if predictions is None:
        assert pool is not None
        return pool_prior(pool, names)
    covariance = None
    if options.residual_sd:
        ab, ac, bc = options.residual_correlations
        covariance = np.outer(options.residual_sd, options.residual_sd) * [[1, ab, ac], [ab, 1, bc], [ac, bc, 1]]
    return prediction_prior(predictions, names, pool=pool, covariance=covariance)


def read_sources(options: InformativePriorOptions) -> tuple[ItemParameters | None, pd.DataFrame | None]:
    """The pool, and the predictions as supplied or as learned."""
    pool = read_pool(options.pool) if options.pool else None
    if options.features and pool is not None:
        return pool, learn_predictions(pool, read_table(options.features, ["item"]), options.learner)
    return pool, read_parameter_table(options.predictions) if options.predictions else None


def read_pool(path: Path | InputFrame) -> ItemParameters:
    """The calibrated items of a parameter table, in any convention that we read."""
    return ItemParameters.from_frame(read_parameter_table(path), source=str(path))


def pool_prior(pool: ItemParameters, names: Iterable[str]) -> NormalPrior:
    """Give every named item the mean and covariance of `(log a, b, logit c)` in a pool.

    Parameters
    ----------
    pool
        At least 10 calibrated items.
    names
        The items that take the prior.

    Returns
    -------
    NormalPrior
        A parameter that fewer than 10 of the pool's items estimate keeps its default prior.
    """
    labels, history = np.array(list(names), dtype=object), transformed(pool)
    covariance = _covariance(history - history.mean(), "The pool has", "Give a larger pool.")
    mean = np.where(np.isfinite(covariance.diagonal()), history.mean(), np.nan)
    return NormalPrior(labels, np.tile(mean, (len(labels), 1)), covariance)


def prediction_prior(
    predictions: pd.DataFrame,
    names: Iterable[str],
    *,
    pool: ItemParameters | None = None,
    covariance: Floats | None = None,
) -> NormalPrior:
    """Centre each item's prior on its predicted parameters.

    Parameters
    ----------
    predictions
        `item` and any of `a, b, c, D`.
    names
        The items that take the prior.
    pool
        Calibrated items. What is not predicted takes the pool's prior or, without a pool, the default one.
    covariance
        Of the predictions' errors in `(log a, b, logit c)`. By default that of the predictions of the pool's own items,
        which must be out of sample.

    Returns
    -------
    NormalPrior
    """
    labels, predicted = np.array(list(names), dtype=object), _predicted(predictions)
    if not predicted.index.isin(labels).any():
        raise InputError(
            f"No item, such as {labels[0]}, has predictions or features.{suggest(labels[0], predicted.index)} "
            "Use the item table's names."
        )
    own = predicted.reindex(labels).to_numpy(copy=True)
    if pool is None:
        if covariance is None:
            raise InputError("Predictions need the covariance of their errors, or a pool to measure it on. Give one.")
        return NormalPrior(labels, own, covariance)
    history, fallback = transformed(pool), pool_prior(pool, labels)
    is_predicted = predicted.notna().any().to_numpy()  # of the three parameters
    if covariance is None:
        complete = predicted.loc[:, is_predicted].dropna()
        residuals = history - complete.reindex(columns=_TRANSFORMED).fillna(history.mean())
        remedy = "Add out-of-sample predictions of the pool's items, or give residual_sd."
        covariance = _covariance(residuals, "The pool and the predictions share", remedy)
    mean = np.where(np.isnan(own), fallback.mean, own)
    # Where an item lacks a prediction that others have, it takes the pool's spread, independent of its predicted ones.
    lacking = np.isnan(own) & is_predicted
    in_row, in_column = lacking[:, :, None], lacking[:, None, :]
    covariances = np.where(in_row & in_column, fallback.covariance, np.where(in_row | in_column, 0, covariance))
    has_variance = np.isfinite(np.diagonal(covariances, axis1=1, axis2=2))
    return NormalPrior(labels, np.where(has_variance, mean, np.nan), covariances)


def learn_predictions(pool: ItemParameters, features: pd.DataFrame, learner: Learner = "ridge") -> pd.DataFrame:
    """Learn from a pool how item features predict `log a`, `b` and `logit c`.

    Parameters
    ----------
    pool
        Calibrated items, of which at least 20 have features.
    features
        `item`, then numbers or categories.
    learner
        "ridge", "random-forest" or "gradient-boosting".

    Returns
    -------
    DataFrame
        `item, a, b, c, D` for each row of `features`; for the pool's own items, by 10-fold cross-validation.
    """
    from sklearn.model_selection import KFold, cross_val_predict

    features = with_standard_headers(features, "the features", ["item"])
    design = _design(features.drop(columns="item").set_axis(item_names(features, "the features"))).sort_index()
    history = transformed(pool).reindex(design.index)
    if history["b"].count() < 2 * _FEWEST_ITEMS:
        raise InputError(
            f"Only {history['b'].count()} of the pool's items have features, and learning takes {2 * _FEWEST_ITEMS}. "
            "List the pool's items in the features too, under the same names."
        )
    predicted = pd.DataFrame(np.nan, design.index, _TRANSFORMED)
    for name in history.columns[history.count() >= _FEWEST_ITEMS]:
        known = history[name].notna()
        examples = design[known].to_numpy(), history.loc[known, name].to_numpy()
        predicted[name] = _learner(learner).fit(*examples).predict(design.to_numpy())
        folds = KFold(_FOLDS, shuffle=True, random_state=0)
        predicted.loc[known, name] = cross_val_predict(_learner(learner), *examples, cv=folds)
    columns = {"a": np.exp(predicted["log_a"]), "b": predicted["b"], "c": expit(predicted["logit_c"]), "D": NAEP_D}
    return pd.DataFrame(columns).reset_index(names="item")


def prediction_quality(pool: ItemParameters, predictions: pd.DataFrame) -> pd.DataFrame:
    """Measure predictions against the pool's items that have them.

    Parameters
    ----------
    pool
        Calibrated items.
    predictions
        `item` and any of `a, b, c, D`.

    Returns
    -------
    DataFrame
        `parameter, items, pool_sd, residual_sd, r_squared`, with a row each for `log_a`, `b` and `logit_c`.
    """
    residuals = transformed(pool) - _predicted(predictions)
    spread = transformed(pool).where(residuals.notna()).std(ddof=0)
    error = np.sqrt((residuals**2).mean())
    table = {
        "items": residuals.count(),
        "pool_sd": spread,
        "residual_sd": error,
        "r_squared": 1 - (error / spread) ** 2,
    }
    return pd.DataFrame(table).reset_index(names="parameter")


def transformed(items: ItemParameters) -> pd.DataFrame:
    """`log_a` with D = 1.7, `b` and `logit_c` by item; NaN where the model does not estimate it."""
    sloped, guessing = np.array([(MODELS[model].slope == "free", MODELS[model].guessing) for model in items.models]).T
    log_a = np.where(sloped, np.log(items.a * items.D / NAEP_D), np.nan)
    logit_c = np.where(guessing, logit(np.maximum(items.c, _LOWEST_GUESSING)), np.nan)
    return pd.DataFrame(np.column_stack([log_a, items.b, logit_c]), items.names, _TRANSFORMED)


def _predicted(table: pd.DataFrame) -> pd.DataFrame:
    source = "the predictions"
    table = in_standard_columns(table, source)
    names = item_names(table, source)
    a, b, c = (number_column(table, column, names, source) for column in "abc")
    a = a * number_column(table, "D", names, source, NAEP_D) / NAEP_D
    for j in np.flatnonzero((a <= 0) | (c < 0) | (c >= 1)):
        raise InputError(f"In {source}, item {names[j]} has a = {a[j]} and c = {c[j]}. Give a > 0 and 0 ≤ c < 1.")
    if np.isnan([a, b, c]).all():
        raise InputError(f"In {source}, there is no a, b or c; found {', '.join(table)}. Add at least one.")
    return pd.DataFrame(np.column_stack([np.log(a), b, logit(np.where(c > 0, c, np.nan))]), names, _TRANSFORMED)


def _covariance(residuals: pd.DataFrame, subject: str, remedy: str) -> Floats:
    """About zero, so that a bias widens the prior. Correlations come from the items that have every parameter."""
    if residuals["b"].count() < _FEWEST_ITEMS:
        raise InputError(f"{subject} {residuals['b'].count()} items, and a prior takes {_FEWEST_ITEMS}. {remedy}")
    sd = np.sqrt((residuals**2).mean())
    sd = sd.where((residuals.count() >= _FEWEST_ITEMS) & (sd > 1e-6))
    if np.isnan(sd["b"]):
        raise InputError(f"{subject} items whose b has no spread about its prediction. {remedy}")
    complete = residuals.loc[:, sd.notna()].dropna()
    correlation = complete.corr(min_periods=_FEWEST_ITEMS).reindex(index=sd.index, columns=sd.index).fillna(0)
    return np.where(np.eye(3), 1, correlation) * np.outer(sd, sd)


def _design(features: pd.DataFrame) -> pd.DataFrame:
    """Numbers as they are, a blank as the mean, and text as indicators."""
    parts = []
    for name, column in features.items():
        numbers = pd.to_numeric(column, errors="coerce").replace([np.inf, -np.inf], np.nan)
        text = column[numbers.isna() & column.notna() & (column != "NA")]
        if text.empty:
            parts.append(numbers.fillna(numbers.mean()).fillna(0))
        elif len(text) < numbers.count():
            raise InputError(f"In the features, item {text.index[0]} has {name} = {text.iloc[0]!r}. Give a number.")
        elif column.nunique() > _MOST_LEVELS:
            raise InputError(f"The feature {name} has {column.nunique()} different texts. Group them, or remove it.")
        else:
            parts.append(pd.get_dummies(column))
    if not parts:
        raise InputError("The features have only the column item. Add a column for each feature.")
    return pd.concat(parts, axis=1).astype(float)


def _learner(name: Learner) -> Any:
    from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return {
        "ridge": make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 6, 33))),
        "random-forest": RandomForestRegressor(min_samples_leaf=5, max_features=0.33, random_state=0),
        "gradient-boosting": GradientBoostingRegressor(learning_rate=0.05, subsample=0.5, random_state=0),
    }[name]

"""The sample design as replicate weights: supplied, or built from strata and units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import hadamard

from naep_pipeline._core.compiled import Floats, Integers
from naep_pipeline._core.errors import InputError
from naep_pipeline.data import Assessment, DesignOptions, Sample
from naep_pipeline.data.options import USUAL_FAY_FACTOR
from naep_pipeline.parallel import chunks

MAX_REPLICATES = 2000
_OVERLAY_ABOVE = 256  # with more replicates than this, jurisdictions share replicate numbers
_WHOLE_STRATA = 0.8  # the share with two units or more; nonresponse can leave a stratum with one


@dataclass(frozen=True, eq=False)
class Replicates:
    """Replicate weights, by which a statistic t has the sampling variance `Σ_r f_r (t(w_r) - t(w))²`.

    Attributes
    ----------
    weight : ndarray
        w, each student's full weight.
    weights : ndarray
        `(n_students, n_replicates)`, with w_r in column r.
    multiplier : ndarray
        f_r, for each replicate.
    design : DesignOptions
        The design, with the preset and every default filled in.
    """

    weight: Floats
    weights: Floats
    multiplier: Floats
    design: DesignOptions

    @property
    def paired(self) -> bool:
        """Whether the variance rests on one contrast a stratum."""
        return self.design.method not in ("jk1", "bootstrap")

    @property
    def copies(self) -> int:
        """How many replicates carry each contrast."""
        return 2 if self.design.method == "jk2-full" else 1

    @cached_property
    def pattern(self) -> Integers:
        """A code for the replicates that raise and that lower each student's weight; 0 if none does.

        Students of one variance unit share a code, and the two halves of a stratum have opposite codes.
        """
        keys = np.random.default_rng(0).integers(1, 2**40, self.weights.shape[1]).astype(float)  # sums stay exact
        pattern = np.empty(len(self.weight), np.int64)
        for rows in chunks(len(pattern), 1024):
            change = self.weights[rows] - self.weight[rows, None]
            size = np.abs(change)
            marked = size > 0.3 * size.max(axis=1, keepdims=True)  # smaller changes are nonresponse adjustments
            pattern[rows] = np.copysign(marked, change) @ keys
        return pattern


def build_replicates(assessment: Assessment, design: DesignOptions) -> Replicates:
    """Take the supplied replicate weights, or build them from strata and units.

    With R replicates the multiplier is 1 for jk2, 1/2 for jk2-full, (R - 1)/R for jk1, 1/R for brr, 1/(R(1 - k)²) for
    Fay's factor k, and 1/(R - 1) for the bootstrap. A jk1 that is built here has (n - 1)/n in a stratum of n units.

    Parameters
    ----------
    assessment : Assessment
        The students' weights, strata, units and jurisdictions.
    design : DesignOptions
        The method, or a programme's preset.

    Returns
    -------
    Replicates
        The weights, their multipliers and the resolved design.

    References
    ----------
    Rust and Rao (1996), Variance estimation for complex surveys using replication techniques, Statistical Methods in
    Medical Research 5.

    Judkins (1990), Fay's method for variance estimation, Journal of Official Statistics 6.
    """
    sample = assessment.sample
    jurisdiction = assessment.jurisdiction.codes.astype(np.int64)
    design = _resolve(design, sample, jurisdiction)
    weight = np.ascontiguousarray(sample.weight, float)
    if sample.replicate_weights is not None:
        return _supplied(weight, np.asarray(sample.replicate_weights, float), design)
    build = _delete_one if design.method == "jk1" else _paired
    weights, multiplier = build(sample, jurisdiction, design)
    weights *= weight[:, None]
    return Replicates(weight, weights, np.full(weights.shape[1], design.multiplier or multiplier), design)


def _resolve(design: DesignOptions, sample: Sample, jurisdiction: Integers) -> DesignOptions:
    method, programme = design.replication_method, design.programme
    values = design.sampling_variance or (programme.sampling_variance if programme else "all")
    df = programme.degrees_of_freedom if programme else "combined" if values == "all" else "johnson-rust"
    supplied = sample.replicate_weights is not None
    if not supplied and sample.unit is None and sample.school is None:
        raise InputError(
            "[design] does not say how the sample was drawn, so no standard error can be computed. Give "
            "replicate_weights and method, or stratum and unit, or at least school."
        )
    if method is None and supplied:
        raise InputError(
            "[design] has replicate_weights but no method, which sets their multiplier. Give method (jk2, jk2-full, "
            "jk1, brr, fay or bootstrap) or preset (naep, timss, pirls or pisa)."
        )
    if design.fay_factor is not None and method != "fay":
        raise InputError('[design] fay_factor applies only to method = "fay". Set that method or remove fay_factor.')
    as_published = programme is not None or values == "first" or design.percentile_intervals == "standard-error"
    resolved: dict[str, object] = {
        "method": method or "jk1",
        "sampling_variance": values,
        "degrees_of_freedom": design.degrees_of_freedom or df,
        "standard_errors": design.standard_errors or ("replicated" if as_published else "smoothed"),
        "percentile_intervals": design.percentile_intervals
        or ("averaged" if design.preset is None else "standard-error"),
        "fay_factor": USUAL_FAY_FACTOR if method == "fay" and design.fay_factor is None else design.fay_factor,
    }
    if design.shared_strata is None:  # a programme's own replicates are shared, and its jurisdictions independent
        resolved["shared_strata"] = supplied or design.preset is not None or not _own_strata(sample, jurisdiction)
    return design.model_copy(update=resolved)


def _own_strata(sample: Sample, jurisdiction: Integers) -> bool:
    """Whether jurisdictions have whole strata of their own. Regions of one sample hold only part of many strata."""
    unit = sample.school if sample.unit is None else sample.unit
    if sample.stratum is None or unit is None:
        return True
    local_stratum = _codes(jurisdiction, sample.stratum)
    one_per_unit = np.unique(_codes(local_stratum, unit), return_index=True)[1]
    units_per_stratum = np.bincount(local_stratum[one_per_unit])
    return bool(np.mean(units_per_stratum > 1) >= _WHOLE_STRATA)


def _supplied(weight: Floats, weights: Floats, design: DesignOptions) -> Replicates:
    count = _checked(weights.shape[1])
    replicates = Replicates(
        weight, weights, np.full(count, design.multiplier or design.usual_multiplier(count)), design
    )
    moved = np.flatnonzero(replicates.pattern)
    if not len(moved):
        raise InputError("Every replicate weight equals the full weight. Check [design] replicate_weights.")
    # Under any standard design Σ f (factor - 1)² is 1 for each unit, so another value betrays the wrong method.
    moved = moved[:: 1 + len(moved) // 1000]
    ratio = np.median((weights[moved] / weight[moved, None] - 1) ** 2 @ replicates.multiplier)
    clustered = len(np.unique(replicates.pattern[moved])) < len(moved) / 2
    if design.multiplier is None and clustered and not 0.6 < ratio < 1.6:
        raise InputError(
            f'The {count} replicate weights do not fit [design] method = "{design.method}": variances would be '
            f"{ratio:.3g} times their proper size. Check method, fay_factor, and that replicate_weights lists every "
            "replicate. If the survey's manual gives a multiplier of its own, set multiplier."
        )
    return replicates


def _paired(sample: Sample, jurisdiction: Integers, design: DesignOptions) -> tuple[Floats, float]:
    """Weight factors for two units a stratum."""
    unit = sample.school if sample.unit is None else sample.unit
    if design.method == "bootstrap":
        raise InputError('[design] method = "bootstrap" needs replicate_weights. To build replicates, use "jk1".')
    if sample.stratum is None or unit is None:
        raise InputError(
            f'[design] method = "{design.method}" needs replicate_weights, or stratum and unit. '
            'With schools alone, use method = "jk1".'
        )
    stratum = _codes(sample.stratum)
    # Unit codes may be the same two throughout, or run on across strata whose codes restart in each jurisdiction.
    for scope in (np.zeros_like(stratum), stratum, _codes(jurisdiction, stratum)):
        rank = _rank_within(scope, unit)
        if rank.max() <= 1:
            break
    else:
        raise InputError(
            f"A stratum of {design.stratum} has {rank.max() + 1} units of {design.unit or design.school}, but "
            f'[design] method = "{design.method}" needs two. Pair the units, or use method = "jk1".'
        )
    local_stratum = _codes(jurisdiction, stratum)
    if not design.shared_strata:
        stratum = local_stratum
    if stratum.max() >= _OVERLAY_ABOVE and local_stratum.max() == stratum.max():
        stratum = _rank_within(jurisdiction, stratum)
        if not design.shared_strata and jurisdiction.any():
            # Contrasts that share a replicate must not all point one way, as they do if units are numbered by score.
            rank = rank ^ np.random.default_rng(0).integers(0, 2, local_stratum.max() + 1)[local_stratum]
    strata = _checked(int(stratum.max()) + 1)
    if design.method in ("brr", "fay"):
        signs = hadamard(1 << strata.bit_length())[1 : strata + 1] * (1 - (design.fay_factor or 0.0))
    else:
        signs = np.eye(strata) if design.method == "jk2" else np.kron(np.eye(strata), [1.0, -1.0])
    return np.vstack([1 - signs, 1 + signs])[rank * strata + stratum], design.usual_multiplier(signs.shape[1])


def _delete_one(sample: Sample, jurisdiction: Integers, design: DesignOptions) -> tuple[Floats, Floats]:
    """Weight factors that drop one unit and scale up the rest of its stratum. Jurisdictions are strata too."""
    clusters = sample.school if sample.unit is None else sample.unit
    assert clusters is not None
    stratum = _codes(jurisdiction) if sample.stratum is None else _codes(jurisdiction, sample.stratum)
    unit = _codes(stratum, clusters)
    first = np.unique(unit, return_index=True)[1]  # one student of each unit
    stratum_of_unit = stratum[first]
    sizes = np.bincount(stratum_of_unit)[stratum_of_unit]
    multiplier = np.where(sizes > 1, 1 - 1 / sizes, 1.0)  # a lone unit is just dropped, which overstates variance
    overlay = len(first) > _OVERLAY_ABOVE and jurisdiction.min() < jurisdiction.max()
    column = _rank_within(jurisdiction[first], unit[first]) if overlay else unit[first]
    change = np.zeros((len(first), _checked(int(column.max()) + 1)))
    for start in np.unique(stratum_of_unit, return_index=True)[1]:
        units = slice(start, start + sizes[start])
        change[units, column[units]] = 1 / max(sizes[start] - 1, 1)
    change[np.arange(len(first)), column] = -1
    # A shared replicate can have only one multiplier, so each stratum's moves into its weights, unless one is given.
    if overlay and design.multiplier is None:
        return (1 + change * np.sqrt(multiplier)[:, None])[unit], np.ones(change.shape[1])
    return (1 + change)[unit], multiplier


def _checked(count: int) -> int:
    if not 2 <= count <= MAX_REPLICATES:
        raise InputError(
            f"[design] gives {count:,} replicates, but 2 to {MAX_REPLICATES:,} are needed. Check the columns that it "
            "names, or combine the schools into variance strata and units."
        )
    return count


def _codes(major: Integers, minor: Integers | int = 0) -> Integers:
    """Number the distinct pairs from 0, in order."""
    return np.unique(major.astype(np.int64) * (int(np.max(minor)) + 1) + minor, return_inverse=True)[1]


def _rank_within(group: Integers, member: Integers) -> Integers:
    """Number the distinct members of each group from 0, in order."""
    codes = _codes(group, member)
    lowest = np.full(group.max() + 1, codes.max())
    np.minimum.at(lowest, group, codes)
    return codes - lowest[group]

"""PISA."""

from naep_pipeline.data.programmes.programme import NonResponseRules, Programme

PISA = Programme(
    presets=("pisa",),
    method="fay",
    sampling_variance="all",
    degrees_of_freedom="replicates",
    min_students=30,
    non_response={
        "pisa": NonResponseRules(omitted="wrong", not_reached="ignore", first_trailing_blank="omitted"),
        "pisa-2012": NonResponseRules(
            omitted="wrong", not_reached="ignore-in-calibration", first_trailing_blank="omitted"
        ),
    },
    columns={
        "weight": "w_fstuwt",
        "id": "cntstuid",
        "jurisdiction": "cnt",
        "school": "cntschid",
        "stratum": "wvarstrr",
    },
    replicate_weights=r".*(fstr|rwt)_?#",
    plausible_values=r"pv#.*",
    half_samples=("w_fstr", "w_fsturwt"),
    fully_balanced=True,
)

"""TIMSS, and PIRLS, which shares its conventions."""

from naep_pipeline.data.programmes.programme import NonResponseRules, Programme

_RULES = NonResponseRules(omitted="wrong", not_reached="ignore-in-calibration", first_trailing_blank="omitted")

TIMSS = Programme(
    presets=("timss", "pirls"),
    method="jk2-full",
    sampling_variance="all",
    degrees_of_freedom="johnson-rust",
    non_response={"timss": _RULES, "pirls": _RULES},
    columns={
        "weight": "totwgt",
        "id": "idstud",
        "jurisdiction": "idcntry",
        "school": "idschool",
        "stratum": "jkzone",
        "unit": "jkrep",
    },
    replicate_weights=r".*rwgt_?#",
    plausible_values=r"[ab]s[mrs][a-z]{3}#",
)

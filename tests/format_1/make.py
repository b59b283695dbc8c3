"""Writes saved.zip. Run it with commit 7273862 installed, in an empty folder whose path may be shown.

The data are synthetic, from `naep-pipeline simulate`. Two students of 2022 are given a group of their own.
"""

import shutil
from pathlib import Path

import pandas as pd

import naep_pipeline
from naep_pipeline.simulation import SimulationOptions, simulate
from naep_pipeline.simulation.studies import run_study

SHAPE = SimulationOptions(
    jurisdictions=2, schools=20, students=600, scales=1, items=12, blocks=3, questions=1, reporting_variables=1
)
COMMON = """
[data]
id = "ID"
jurisdiction = "STATE"
keep = { STATE = ["State 01", "State 02"] }
%s
[design]
method = "jk2"
weight = "WEIGHT"
stratum = "STRATUM"
unit = "UNIT"
school = "SCHOOL"

[items]
table = "items.csv"

[scales]
number = { mean = 250, sd = 50 }

[plausible_values]
count = 3

[report]
by = ["SEX"]
percentiles = [50]
"""
YEARS = '[years.2022]\ndata.students = "2022.csv"\n[years.2024]\ndata.students = "2024.csv"\n'
SPECS = {
    "one-year": "year = 2022\n" + COMMON % 'students = "2022.csv"\n',
    "trend": YEARS + COMMON % "",
    "following": 'year = 2024\nearlier = "../one-year"\n' + COMMON % 'students = "2024.csv"\n',
}
STUDY = 'study = "equating"\nseed = 1\nreplications = 2\n\n[factors]\nitems = [20]\nstudents = [100]\n'

simulate(SHAPE.model_copy(update={"students": 1200}), "simulated", seed=1)
students, data = pd.read_csv("simulated/students.csv", dtype=str), Path("saved/data")
data.mkdir(parents=True)
students.loc[[10, 700], "SEX"] = "Another"
students[0::2].to_csv(data / "2022.csv", index=False)
students[1::2].to_csv(data / "2024.csv", index=False)
shutil.copy("simulated/items.csv", data)
for name, text in SPECS.items():
    (data / f"{name}.toml").write_text(text)
    naep_pipeline.run(data / f"{name}.toml", f"saved/{name}")
(data / "study.toml").write_text(STUDY)
run_study(data / "study.toml", "saved/study", jobs=1)
shutil.make_archive("saved", "zip", "saved")

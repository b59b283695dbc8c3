"""Write the synthetic two-year sample beside this file, with `python data_samples/trend/make.py`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from naep_pipeline.simulation import SimulationOptions, draw_sample, make_items, make_population
from naep_pipeline.simulation.sampling import ITEM_COLUMNS
from naep_pipeline.simulation.studies.trend import next_items

SHAPE = SimulationOptions(schools=40, students=1_000, scales=2, items=48, blocks=4, questions=4, reporting_variables=2)
CHANGES = {"North": 0.4, "South": 0.0}  # in SDs, beside the girls' gain
GIRLS_GAIN = 0.2
EXPOSED, EASIER = 3, 0.9  # the fourth anchor becomes easier by this much

folder, rng = Path(__file__).parent, np.random.default_rng(1)
items = {2022: make_items(SHAPE, rng)}
items[2024] = next_items(items[2022], SHAPE, 0.6, 0.05, rng)
exposed = items[2024].index[items[2024]["item"].isin(items[2022]["item"])][EXPOSED]
items[2024].loc[exposed, "b"] -= EASIER

students, truth = {year: [] for year in items}, []
for state, change in CHANGES.items():
    first = make_population(SHAPE, rng)
    gain = change + GIRLS_GAIN * (first.variables["SEX"] == "Girl").to_numpy()
    for year, population in ((2022, first), (2024, replace(first, theta=first.theta + gain[:, None]))):
        students[year].append(draw_sample(population, items[year], SHAPE, rng).to_frame().assign(STATE=state))
        truth.append((year, state, 250 + 50 * population.theta.mean()))

for year, parts in students.items():
    table = pd.concat(parts, ignore_index=True)
    table.index += 1
    table[["STATE", *table.columns[:-1]]].to_csv(folder / f"students-{year}.csv", index_label="ID")
    items[year][ITEM_COLUMNS].to_csv(folder / f"items-{year}.csv", index=False)
pd.DataFrame(truth, columns=["year", "jurisdiction", "mean"]).round(2).to_csv(folder / "truth.csv", index=False)
print(f"The anchor that drifts is {items[2024].loc[exposed, 'item']}.")

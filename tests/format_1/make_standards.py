"""Writes standards.zip. Run it with commit 7273862 installed, in an empty folder.

The data are synthetic, from `naep-pipeline simulate`. The run `stored` holds its booklet and the cuts of marks.csv.
The run `plain` holds neither: `booklet` is what `item-map` wrote for it.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import naep_pipeline
from naep_pipeline.simulation import SimulationOptions, simulate

SHAPE = SimulationOptions(
    jurisdictions=1, schools=20, students=600, scales=2, items=24, blocks=3, questions=1, correlation=0.7
)
SPEC = """
data = { students = "students.csv", id = "ID" }
design = { method = "jk2", weight = "WEIGHT", stratum = "STRATUM", unit = "UNIT" }
items = { table = "items.csv" }
plausible_values = { count = 3 }
report = { percentiles = [50] }

[scales]
number = { weight = 0.7, mean = 260, sd = 30 }
geometry = { weight = 0.3, mean = 235, sd = 50 }
"""
MARKS = "judge,level,page\nA,basic,5\nB,basic,7\nC,basic,9\nA,advanced,21\nB,advanced,24\nC,advanced,26\n"

simulate(SHAPE, "simulated", seed=1)
data = Path("standards/data")
data.mkdir(parents=True)
for name in ("students.csv", "items.csv"):
    shutil.copy(f"simulated/{name}", data)
(data / "marks.csv").write_text(MARKS)
for name, more in {"plain": "", "stored": '\n[standard_setting]\nbookmark = "marks.csv"\n'}.items():
    (data / f"{name}.toml").write_text(SPEC + more)
    spec = naep_pipeline.load_spec(data / f"{name}.toml")
    items = spec.items.model_copy(update={"table": data / "items.csv"})  # a saved stage holds this path
    naep_pipeline.run(spec.model_copy(update={"items": items}), f"standards/{name}")
    manifest = Path(f"standards/{name}/manifest.json")
    manifest.write_text(manifest.read_text().replace(str(Path.cwd()), "/srv/assessment"))
command = [sys.executable, "-m", "naep_pipeline", "item-map", "standards/plain", "--out", "standards/booklet"]
subprocess.run(command, check=True)
shutil.make_archive("standards", "zip", "standards")

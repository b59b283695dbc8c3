"""What is particular to each assessment programme, in a module of its own."""

from naep_pipeline.data.programmes.naep import NAEP
from naep_pipeline.data.programmes.pisa import PISA
from naep_pipeline.data.programmes.timss import TIMSS

PROGRAMMES = (NAEP, TIMSS, PISA)
PRESETS = {preset: programme for programme in PROGRAMMES for preset in programme.presets}
NON_RESPONSE = {name: rules for programme in PROGRAMMES for name, rules in programme.non_response.items()}

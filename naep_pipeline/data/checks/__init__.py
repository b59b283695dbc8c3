"""Guards against slips in the data that would give a plausible wrong number."""

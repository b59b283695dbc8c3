"""`python -m naep_pipeline` is the command line."""

from naep_pipeline.cli import main

main()

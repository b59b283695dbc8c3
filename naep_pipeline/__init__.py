"""Large-scale assessments, from raw responses to publishable group-score tables.

The whole job is `run`. Each stage is a subpackage with a function of its own; see docs/python.md.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from naep_pipeline._core.errors import ConvergenceError, InputError

if TYPE_CHECKING:
    from naep_pipeline.runs.run import Run, load_run
    from naep_pipeline.spec import Spec, load_spec
    from naep_pipeline.workflow.pipeline import run
    from naep_pipeline.workflow.preflight import check
    from naep_pipeline.workflow.verification import verify

__version__ = "0.1.0"
__all__ = ["ConvergenceError", "InputError", "Run", "Spec", "check", "load_run", "load_spec", "run", "verify"]

# Imported on first use, so that `--help` does not wait for pandas and numba.
_HOMES = {
    "check": "workflow.preflight",
    "run": "workflow.pipeline",
    "Run": "runs.run",
    "load_run": "runs.run",
    "Spec": "spec",
    "load_spec": "spec",
    "verify": "workflow.verification",
}
_SUBMODULES = (
    *("data", "items", "calibration", "conditioning", "latent_regression", "imputation", "estimation", "comparison"),
    *("diagnostics", "linking", "trend", "scoring", "standard_setting", "direct_estimation", "simulation"),
    *("latent", "fitting", "parallel", "review", "sensitivity"),
)


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, "__version__"]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

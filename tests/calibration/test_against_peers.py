import numpy as np
import pandas as pd
import pytest

from naep_pipeline import load_spec
from naep_pipeline.calibration import CalibrationOptions, calibrate, errors
from naep_pipeline.items import MODELS
from tests.calibration.simulated import mirt_case


def in_mirt_terms(fit):
    """Estimates and standard errors by mirt's names, and on its metric, in which step v sits at bv."""
    table, found = fit.table, {}
    for ours, theirs in zip("abcd", "abgu", strict=True):
        if ours in table:
            found[theirs] = table[ours].to_numpy(), table[f"se_{ours}"].to_numpy()
    for v in range(1, 4) if "d1" in table else ():
        pairs = [[(item, "b"), (item, f"d{v}")] for item in table["item"]]
        blocks = [fit.covariance.reindex(index=pair, columns=pair).to_numpy() for pair in pairs]
        found[f"b{v}"] = table["b"] - table[f"d{v}"], np.sqrt([[1, -1] @ block @ [1, -1] for block in blocks])
    return found


@pytest.mark.parametrize("model", MODELS)
def test_parameters_and_likelihood_match_mirt(model):
    _, fit, theirs, test = mirt_case(model)
    compared = [name for name in in_mirt_terms(fit) if name in theirs]
    assert len(compared) == 4 or (MODELS[model].name != "4PL" and len(compared) == 3)
    for name in compared:
        np.testing.assert_allclose(in_mirt_terms(fit)[name][0], theirs[name], atol=1e-3)
    assert fit.fits["theta"].log_likelihood == pytest.approx(test["log_likelihood"], abs=0.01)
    assert fit.fits["theta"].n_parameters == test["parameters"]
    assert fit.populations["sd"][0] ** 2 == pytest.approx(test["variance"], abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "model"),  # the cross-product is compared where no prior adds its curvature
    [("observed", name) for name in MODELS] + [("crossprod", name) for name in MODELS if not MODELS[name].guessing],
)
def test_standard_errors_match_mirt(model, kind, monkeypatch):
    monkeypatch.setattr(errors, "_STUDENTS_A_PARAMETER", np.inf if kind == "observed" else 0)
    _, fit, theirs, _ = mirt_case.__wrapped__(model)
    found = {name: pair[1] for name, pair in in_mirt_terms(fit).items() if f"{kind}_se_{name}" in theirs}
    assert found
    for name, ours in found.items():
        np.testing.assert_allclose(ours, theirs[f"{kind}_se_{name}"], rtol=0.01)


def test_pooled_pisa_matches_mirt(shared):
    assessment = load_spec(shared / "specs" / "pisa2006.toml").read_assessment()
    options = CalibrationOptions(priors="none", populations="pooled", standard_errors=False)
    ours = calibrate(assessment.responses, assessment.items, options, weights=assessment.sample.weight).table
    theirs = pd.read_csv(shared / "reference" / "pisa2006-mirt-item-parameters.csv", index_col="item")
    np.testing.assert_allclose(ours.set_index("item").loc[theirs.index, ["a", "b"]], theirs[["a", "b"]], atol=0.005)

"""The item response models, by which parameters each one estimates."""

from dataclasses import dataclass
from typing import Literal

from naep_pipeline._core.errors import InputError


@dataclass(frozen=True)
class Model:
    """An item response model. `MODELS` holds them all by name.

    Attributes
    ----------
    name : str
        As in an item table, such as "3PL".
    slope : {"unit", "common", "free"}
        Whether Da is 1, the same for a scale's items of this model, or the item's own.
    guessing, ceiling : bool
        Whether the lower asymptote c and the upper asymptote d are estimated.
    polytomous : bool
        Whether scores may run above 1.
    adjacent : bool
        Whether a step's logit compares adjacent scores, as in partial credit, and not all above with all below.
    """

    name: str
    slope: Literal["unit", "common", "free"] = "free"
    guessing: bool = False
    ceiling: bool = False
    polytomous: bool = False
    adjacent: bool = False


MODELS = {
    model.name: model
    for model in (
        Model("Rasch", slope="unit"),
        Model("1PL", slope="common"),
        Model("2PL"),
        Model("3PL", guessing=True),
        Model("4PL", guessing=True, ceiling=True),
        Model("PCM", slope="unit", polytomous=True, adjacent=True),
        Model("GPCM", polytomous=True, adjacent=True),
        Model("GRM", polytomous=True),
    )
}
_BY_SPELLING = {name.upper(): model for name, model in MODELS.items()} | {"GRADED": MODELS["GRM"]}  # mirt's


def model_named(name: object, place: str) -> Model:
    """Look a model up in any letter case.

    Parameters
    ----------
    name : object
        The model's name.
    place : str
        Where the name stood, for the message if there is no such model.

    Returns
    -------
    Model
    """
    model = _BY_SPELLING.get(str(name).strip().upper())
    if model is None:
        raise InputError(f"{place} has the model {name!r}. Use one of {', '.join(MODELS)}.")
    return model

"""Read labelled rows the way that a model read its own."""

from typing import Any

from logreg_jax.data.dataset import Dataset, make_dataset
from logreg_jax.data.inputs import gather
from logreg_jax.errors import InputError, unknown
from logreg_jax.model.fitted import Model

KEYWORDS = ("weights", "offset", "trials", "cluster", "options")


def reread(model: Model, data: Any, y: Any, keywords: dict[str, Any], as_fitted: bool) -> Dataset:
    """Roles that were columns are found again by name; those that were arrays must be passed.

    Unless `as_fitted`, the rows are new ones: class weights do not apply, and weights are optional.
    """
    for name in keywords.keys() - {*KEYWORDS, "ids"}:
        raise unknown("keyword", name, KEYWORDS)
    roles: dict[str, Any] = {
        role: column
        for role, column in model.recipe.roles.items()
        if role in KEYWORDS and (as_fitted or role != "cluster")
    }
    roles |= {role: value for role, value in keywords.items() if value is not None}
    options = roles.pop("options", None)
    for role, value in roles.items():
        if value is None and role != "cluster" and (as_fitted or role != "weights"):
            raise InputError(f"The model was fitted with an array of {role}, so pass {role} again.")
    optional = () if as_fitted or keywords.get("weights") is not None else ("weights",)
    inputs = gather(
        data,
        y,
        roles,
        options,
        multinomial=model.multinomial,
        fitted=model.recipe,
        classes=model.classes,
        optional=optional,
    )
    if inputs.X.shape[1] != len(model.names):
        raise InputError(
            f"X has {inputs.X.shape[1]} columns, but the model has {len(model.names)}."
        )
    factors = model.method.class_weight if as_fitted else None
    class_weight = factors and dict(zip(model.classes, factors, strict=True))
    return make_dataset(
        inputs,
        multinomial=model.multinomial,
        class_weight=class_weight,
        weight_type=model.method.weight_type if as_fitted else "sampling",
        classes=model.classes,
    )

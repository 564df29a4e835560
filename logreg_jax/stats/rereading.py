"""Read labelled rows the way that a model read its own."""

from typing import Any

from logreg_jax.data.dataset import Dataset, read_dataset
from logreg_jax.data.spec import DataSpec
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
    factors = model.method.class_weight if as_fitted else None
    spec = DataSpec(
        **roles,
        options=options,
        multinomial=model.family.name == "multinomial",
        class_weight=dict(zip(model.classes, factors, strict=True)) if factors else None,
        weight_type=model.method.weight_type if as_fitted else "sampling",
    )
    dataset = read_dataset(
        data, y, spec, recipe=model.recipe, classes=model.classes, optional=optional
    )
    if dataset.X.shape[1] != len(model.names):
        raise InputError(
            f"X has {dataset.X.shape[1]} columns, but the model has {len(model.names)}."
        )
    return dataset

"""The models of many targets on one X."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from logreg_jax.core import sums
from logreg_jax.core.families import Binary
from logreg_jax.data.inputs import Recipe
from logreg_jax.data.new_rows import NewRows, new_rows
from logreg_jax.errors import InputError, unknown
from logreg_jax.model import storage
from logreg_jax.model.fitted import Model, Prediction
from logreg_jax.model.passes import over_rows, reject_infinite
from logreg_jax.runtime.display import Shown, Summary, frame, strict
from logreg_jax.runtime.output import PathArgument

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT, VERSION = "logreg_jax models", 1


@dataclass(frozen=True, eq=False, repr=False)
class Models(Shown):
    """The result of `fit_many`. A target's position or name gives its `Model`."""

    targets: tuple[str, ...]
    models: tuple[Model, ...]
    # (targets, penalties): the held-out log loss for each row, if a penalty was chosen by it.
    scores: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.models)

    def __iter__(self) -> Iterator[Model]:
        return iter(self.models)

    def __getitem__(self, target: int | str) -> Model:
        if isinstance(target, str) and target not in self.targets:
            raise unknown("target", target, self.targets)
        return self.models[self.targets.index(target) if isinstance(target, str) else target]

    @property
    def names(self) -> tuple[str, ...]:
        """Of the columns."""
        return self.models[0].names

    @property
    def recipe(self) -> Recipe:
        return self.models[0].recipe

    @property
    def coef(self) -> np.ndarray:
        """(targets, d)."""
        return np.array([model.coef for model in self])

    @property
    def intercept(self) -> np.ndarray:
        return np.array([model.intercept for model in self])

    @property
    def se(self) -> np.ndarray | None:
        """(targets, d), with NaN for a target that has no standard errors; None if none has."""
        errors, unknowns = [model.se for model in self], np.full(len(self.names), np.nan)
        if all(se is None for se in errors):
            return None
        return np.array([unknowns if se is None else se for se in errors])

    @property
    def status(self) -> np.ndarray:
        return np.array([model.status for model in self])

    @property
    def l2(self) -> np.ndarray:
        return np.array([model.method.l2 for model in self])

    def log_odds(self, data: Any, **keywords: Unpack[Prediction]) -> np.ndarray:
        """(n, targets), for data and keywords as `Model` takes them."""
        batches = new_rows(self.recipe, self.names, data, **keywords)
        parts = [rows.spread(self.logits_of(rows)) for rows in batches]
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros((0, len(self))), *parts])

    def predict_proba(self, data: Any, **keywords: Unpack[Prediction]) -> np.ndarray:
        """The probability of each target's event: (n, targets)."""
        return Binary().probabilities(self.log_odds(data, **keywords))

    def logits_of(self, rows: NewRows) -> np.ndarray:
        thetas = np.column_stack([model.theta for model in self])
        z = over_rows(rows.X, self.models[0].centre, sums.combinations, thetas)
        reject_infinite(rows.X, z)
        if rows.offset is not None:
            z += rows.offset[:, None]
        for j, model in enumerate(self):
            if model.direction is not None or model.dependences is not None:
                z[:, j] = model.logits_of(rows)
        return z

    def summary(self) -> Summary:
        counts = ", ".join(f"{n:,} {status}" for status, n in Counter(self.status).items())
        rows = [
            [name, m.status, *(f"{v:,.6g}" for v in (m.n_used, m.n_events, m.method.l2, m.cost))]
            for name, m in zip(self.targets, self, strict=True)
        ]
        return Summary(
            [f"{len(self):,} targets on {len(self.names):,} columns: {counts}"],
            ["", "status", "rows", "events", "l2", "cost"],
            rows,
        )

    def to_dict(self) -> dict[str, Any]:
        """Each model's results, by its target's name."""
        return {name: model.to_dict() for name, model in zip(self.targets, self, strict=True)}

    def to_frame(self) -> "DataFrame":
        """A row for each target: its status, size and penalty, and then its coefficients."""
        facts = {key: [getattr(m, key) for m in self] for key in ("n_used", "n_events", "cost")}
        table = frame({"status": self.status, "l2": self.l2, **facts}, self.targets)
        return with_estimates(table, self.models)

    def save(self, path: PathArgument) -> None:
        """Write all the models to one JSON file, atomically. `load` reads it."""
        first, *others = map(storage.document_of, self)
        # The columns' names, centre and terms are the same in all, and most of each.
        changes = [{key: v for key, v in own.items() if v != first[key]} for own in others]
        stored = {
            "targets": self.targets,
            "scores": strict(self.scores),
            "models": [first, *changes],
        }
        storage.write({"format": FORMAT, "version": VERSION} | stored, path)


def with_estimates(table: "DataFrame", models: Sequence[Model]) -> "DataFrame":
    """`table`, which has a row for each model, with a column for each coefficient."""
    estimates = np.array([model.coefficients().estimate.ravel() for model in models])
    listed = max(models, key=lambda model: len(model.equations)).listed()
    columns = {label: estimates[:, at] for label, _, at in listed}
    apart = {name: f"{name} (coefficient)" for name in table}
    return table.join(frame(columns, table.index).rename(columns=apart))


def load_one(path: PathArgument) -> Model:
    if isinstance(found := load(path), Models):
        raise InputError(
            f"{path} holds {len(found)} models. Save one alone, with lr.load(path)[name].save()."
        )
    return found


def load(path: PathArgument) -> Model | Any:
    """Read what `Model.save` or `Models.save` wrote. It predicts bit for bit as the original."""
    document = storage.parsed(path)
    if document.get("format") != FORMAT:
        return storage.restore(Model, document, path)
    if document.get("version") != VERSION:
        raise InputError(f"{path} has a format version that this release cannot read. Upgrade it.")
    try:
        stored, targets, scores = document["models"], document["targets"], document["scores"]
        models = tuple(storage.restore(Model, stored[0] | own, path) for own in stored)
        alike = all((m.centre == models[0].centre).all() and m.positive is not None for m in models)
        if not (alike and 0 < len(models) == len(targets)):
            raise ValueError("its models and targets do not agree")
        return Models(tuple(map(str, targets)), models, scores and np.array(scores, float))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}.") from error

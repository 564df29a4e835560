"""Choose a penalty by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from logreg_jax.core import sums
from logreg_jax.core.blocks import Plain
from logreg_jax.core.families import Binary
from logreg_jax.data.dataset import Dataset, read_dataset
from logreg_jax.data.labels import label_factor
from logreg_jax.data.spec import Vector
from logreg_jax.errors import InputError, unknown
from logreg_jax.fitting.dispatch import optimum
from logreg_jax.fitting.fit import model_of
from logreg_jax.fitting.spec import Keywords, whole_number
from logreg_jax.fitting.task import Task
from logreg_jax.model.fitted import Model
from logreg_jax.resampling.folds import fit_folds
from logreg_jax.resampling.many import Fit, resampling_spec, stacked
from logreg_jax.resampling.paths import Grid, automatic_grid, given_grid, standardised
from logreg_jax.rows.groups import sums_by_group
from logreg_jax.runtime.display import Shown, Summary, number, strict
from logreg_jax.runtime.matrices import centred
from logreg_jax.stats.metrics import Curve, Outcomes, brier_score, error_rate, log_loss

# Lower is better for all.
SCORINGS = {
    "deviance": lambda rows: 2 * log_loss(rows),
    "log_loss": log_loss,
    "brier": brier_score,
    "error": error_rate,
    "1-auc": lambda rows: (
        1 - Curve.of(Binary().probabilities(rows.z), rows.y == 1, rows.weights).roc_auc
    ),
}
# As in glmnet, a step that gains less than this share of the null model's score changes nothing.
LEAST_GAIN = 1e-5
MOST_EXTENSIONS = 10


@dataclass(frozen=True, repr=False)
class CrossValidation(Shown):
    """`l1`, `l2`, `mean` and `se` are (penalties,); `scores` and `status` (folds, penalties)."""

    scoring: str
    l1: np.ndarray
    l2: np.ndarray
    scores: np.ndarray
    mean: np.ndarray
    se: np.ndarray
    best: int  # positions in the grid
    one_se: int  # the strongest penalty within one standard error of the best
    model: Model  # refitted to all the rows
    folds: np.ndarray  # (n,): the fold that holds out each row, or −1 if none does
    fold_coef: np.ndarray  # (folds, penalties, d)
    fold_intercept: np.ndarray
    status: np.ndarray

    def summary(self) -> Summary:
        marks = {"best": self.best, "one SE": self.one_se}
        entries = zip(self.l1, self.l2, self.mean, self.se, strict=True)
        rows = [["", f"{l1:.6g}", f"{l2:.6g}", *map(number, scored)] for l1, l2, *scored in entries]
        for at in marks.values():
            rows[at][0] = ", ".join(name for name in marks if marks[name] == at)
        footing = []
        if troubled := np.count_nonzero(self.status != "converged"):
            footing.append(f"{troubled} of the fold fits did not converge to a finite optimum.")
        columns = ["", "l1", "l2", self.scoring, "std. error"]
        return Summary([f"{len(self.scores)}-fold cross-validation"], columns, rows, footing)

    def to_dict(self) -> dict[str, Any]:
        shown = ("scoring", "l1", "l2", "mean", "se", "best", "one_se", "scores", "status")
        return strict({name: getattr(self, name) for name in shown})


def cross_validate(
    data: Any,
    y: Any = None,
    *,
    l1: ArrayLike | None = None,
    l2: ArrayLike | None = None,
    l1_ratio: float = 1.0,
    count: int = 50,
    standardize: bool | None = None,
    folds: int | Vector = 5,
    groups: Vector | None = None,
    seed: int = 0,
    scoring: str = "deviance",
    choose: str = "best",
    **keywords: Unpack[Keywords],
) -> CrossValidation:
    """Score a grid of penalties, as for `path`, on held-out folds, and refit at the chosen one.

    An automatic grid goes on past `count` penalties until the best is inside it or the score no
    longer changes. `folds` is a count, for stratified folds or with `groups` for folds that keep
    each group whole; or each row's fold, as (n,) or a column's name, with −1 for rows that always
    train. `scoring` is "deviance", "log_loss", "brier", "error" or "1-auc". `choose` is "best" or
    "one_se". Other keywords are `fit`'s.
    """
    if scoring not in SCORINGS:
        raise unknown("scoring", scoring, SCORINGS)
    if choose not in ("best", "one_se"):
        raise unknown("value of choose", choose, ("best", "one_se"))
    by_count = np.isscalar(folds) and not isinstance(folds, str)
    roles = {"folds": None if by_count else folds, "groups": groups}
    spec, given = resampling_spec(keywords, Keywords, **roles), given_grid(l1, l2)
    count = whole_number("count", count, 1) if given is None else len(given.l1)
    if scoring == "1-auc" and spec.multinomial:
        raise InputError("The scoring '1-auc' is for binary models.")
    dataset = read_dataset(data, y, spec)
    if dataset.design is not None and any(part.constants for part in dataset.design.parts):
        raise InputError(
            "center() and scale() would learn from the held-out rows. Use standardize instead."
        )
    fold = _deal(dataset, whole_number("folds", folds, 2), seed) if by_count else _given(dataset)
    with Task.open(dataset, None, spec, fits=int(fold.max() + 1) * count + 1) as opened:
        task = standardised(opened, standardize, given)
        search = _Search(task, fold, scoring)
        search.add(given or automatic_grid(task, l1_ratio, count))
        if given is None and count > 1:
            search.extend()
        best, one_se = search.choices()
        chosen = best if choose == "best" else one_se
        task = task.asking(l1=search.grid.l1[chosen], l2=search.grid.l2[chosen])
        model = model_of(task, *optimum(task))
    # New rows need no folds or groups.
    kept = {role: name for role, name in model.recipe.roles.items() if role not in roles}
    model = replace(model, recipe=replace(model.recipe, roles=kept))
    fits = map(np.array, zip(*(stacked(task, own) for own in search.fits), strict=True))
    measured = *search.grid, search.scores, search.mean, search.se
    return CrossValidation(scoring, *measured, best, one_se, model, fold, *fits)


class _Search:
    """Each fold's fits and scores, over a grid that can grow."""

    def __init__(self, task: Task, fold: np.ndarray, scoring: str) -> None:
        self._task, self._scoring = task, scoring
        self._training = [fold != k for k in range(fold.max() + 1)]
        self.grid = Grid(np.zeros(0), np.zeros(0))
        self.fits: list[list[Fit]] = [[] for _ in self._training]
        self.scores = np.zeros((len(self._training), 0))

    def add(self, grid: Grid) -> None:
        fits = fit_folds(self._task, grid, self._training, keep_strength_per_row=True)
        scored = [
            _score(self._task, ~kept, own, SCORINGS[self._scoring])
            for kept, own in zip(self._training, fits, strict=True)
        ]
        scores, sizes = map(np.array, zip(*scored, strict=True))
        if np.isnan(scores).any():
            raise InputError(
                f"A held-out fold has no {self._scoring}: it lacks a class or any weight. Use "
                "fewer folds."
            )
        self.grid = Grid(*np.hstack([self.grid, grid]))
        self.fits = [old + new for old, new in zip(self.fits, fits, strict=True)]
        self.scores = np.hstack([self.scores, scores])
        self.mean = np.average(self.scores, axis=0, weights=sizes)
        with np.errstate(invalid="ignore"):  # one fold, or an infinite score, has no error
            spread = np.average((self.scores - self.mean) ** 2, axis=0, weights=sizes)
            self.se = np.sqrt(spread / (len(sizes) - 1))

    def choices(self) -> tuple[int, int]:
        """The best penalty, and the strongest within one standard error of it."""
        order = self.grid.strongest_first()
        best = int(order[self.mean[order].argmin()])
        return best, int(order[np.argmax(self._rivals(best)[order])])

    def extend(self) -> None:
        """Continue an automatic grid at its own spacing, while a weaker penalty may do better."""
        total = self.grid.l1 + self.grid.l2
        factors = (total[1] / total[0]) ** np.arange(1, len(total) // 2 + 1)
        for _ in range(MOST_EXTENSIONS):
            if not self._may_improve():
                break
            self.add(Grid(self.grid.l1[-1] * factors, self.grid.l2[-1] * factors))

    def _rivals(self, best: int) -> np.ndarray:
        return self.mean <= self.mean[best] + np.nan_to_num(self.se[best])

    def _may_improve(self) -> bool:
        mean, task, (l1, l2) = self.mean, self._task, self.grid
        best = int(mean.argmin())
        if best == len(mean) - 1 and mean[-2] - mean[-1] > LEAST_GAIN * mean[0]:
            return True
        if task.spec.standardize or not self._rivals(best)[-1]:
            return False
        # The scores also level off while the penalty is yet to let go of columns in small units.
        deviations = task.deviations(task.rows)
        spread = (deviations.max() / deviations.min()) ** (2 if l2[0] else 1)
        return bool((l1[-1] + l2[-1]) / (l1[0] + l2[0]) * spread > (0.1 if l1[0] else 1e-4))


def _given(dataset: Dataset) -> np.ndarray:
    labels, fold = label_factor(dataset.given["folds"], "folds"), dataset.groups("folds")
    assert fold is not None
    tested = labels.lookup([str(level) not in ("-1", "-1.0") for level in labels.levels], 0) > 0
    if "groups" in dataset.given or fold.max() == 0:
        raise InputError(
            "Given folds must number at least two, and cannot be combined with groups."
        )
    return np.where(tested, np.searchsorted(np.unique(fold[tested]), fold), -1)


def _deal(dataset: Dataset, count: int, seed: int) -> np.ndarray:
    """Shuffle the rows or groups, sort them by outcome, and deal them out like cards."""
    groups = dataset.groups("groups")
    y = dataset.y.argmax(axis=1) if dataset.y.ndim == 2 else dataset.y
    outcome = y if groups is None else np.bincount(groups, y) / np.bincount(groups)
    if groups is None and dataset.weights is not None:
        outcome = np.where(dataset.weights > 0, outcome, -1.0)
    if count > len(outcome):
        raise InputError(f"{count} folds are more than the {len(outcome)} rows or groups.")
    order = np.random.default_rng(whole_number("seed", seed, 0)).permutation(len(outcome))
    fold = np.empty(len(outcome), int)
    fold[order[np.argsort(outcome[order], kind="stable")]] = np.arange(len(outcome)) % count
    return fold if groups is None else fold[groups]


def _score(
    task: Task, held_out: np.ndarray, fits: list[Fit], scoring: Callable[[Outcomes], float]
) -> tuple[list[float], float]:
    """Each fit's score on the held-out rows, and their weight."""
    dataset, index = task.dataset, np.flatnonzero(held_out)
    z = _logits(task, index, [fit.theta for fit in fits])
    for own, fit in zip(z, fits, strict=True):
        if fit.direction is not None:
            own[:] = task.family.limit(own, _logits(task, index, [fit.direction])[0])
    offset = 0.0 if dataset.offset is None else dataset.offset[index]
    y, weights = dataset.y[index], None if dataset.weights is None else dataset.weights[index]
    size = float(len(index) if weights is None else weights.sum())
    scored = (Outcomes.of(task.family, own + offset, y, weights) for own in z)
    return [scoring(rows) if size else np.nan for rows in scored], size


def _logits(task: Task, index: np.ndarray, thetas: list[np.ndarray]) -> np.ndarray:
    """(fits, rows[, k]), without the offset."""
    tables = task.family.layout.table(np.array(thetas)).swapaxes(0, 1)
    flat = tables.reshape(len(tables), -1)
    rows = task.rows
    if rows.on_device:  # each row is a group of its own, so that only these leave the device
        place = np.full(rows.n, -1)
        place[index] = np.arange(len(index))
        bare, shape = rows.replace(weights=None, offset=None), (len(index), flat.shape[1])
        z = np.concatenate(list(sums_by_group(bare, place, *shape, sums.combinations, flat)))
    else:
        step = max(1024, (1 << 18) // int(rows.entries_per_row + 1))
        parts = (task.dataset.X[index[i : i + step]] for i in range(0, len(index), step))
        z = np.concatenate([Plain(centred(part, rows.centre)).dot(flat) for part in parts])
    return z.reshape(len(index), *tables.shape[1:]).swapaxes(0, 1)

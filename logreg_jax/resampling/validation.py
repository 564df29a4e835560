"""Choose a penalty by cross-validation."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from logreg_jax.core import sums
from logreg_jax.core.blocks import Plain
from logreg_jax.core.families import Binary
from logreg_jax.data.dataset import read_dataset
from logreg_jax.data.new_rows import spread_over
from logreg_jax.data.spec import Vector
from logreg_jax.errors import InputError, unknown
from logreg_jax.fitting.dispatch import optimum, validation_task
from logreg_jax.fitting.fit import model_of
from logreg_jax.fitting.spec import Keywords, whole_number
from logreg_jax.fitting.task import Task
from logreg_jax.model.fitted import Model
from logreg_jax.resampling.folds import fit_folds
from logreg_jax.resampling.many import Fit, resampling_spec, stacked
from logreg_jax.resampling.paths import Grid, automatic_grid, given_grid, standardised
from logreg_jax.resampling.splits import Folds, Split, fold_vector, splits_of
from logreg_jax.rows.groups import sums_by_group
from logreg_jax.runtime.display import Shown, Summary, frame, number, strict
from logreg_jax.runtime.matrices import centred
from logreg_jax.stats.metrics import Curve, Outcomes, brier_score, error_rate, log_loss

if TYPE_CHECKING:
    from pandas import DataFrame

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
    folds: np.ndarray  # (n,): the last fold that holds out each complete row, or −1 if none does
    fold_coef: np.ndarray  # (folds, penalties, d)
    fold_intercept: np.ndarray
    status: np.ndarray
    # Held-out probabilities at the chosen penalty, (n,) or (n, k), for each row of the input or of
    # `validation`: the mean if several folds hold it out, and NaN if none does.
    out_of_fold: np.ndarray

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
        count = len(self.scores)
        heading = f"{count}-fold cross-validation" if count > 1 else "Scores on one validation set"
        return Summary([heading], columns, rows, footing)

    def to_dict(self) -> dict[str, Any]:
        shown = ("scoring", "l1", "l2", "mean", "se", "best", "one_se", "scores", "status")
        return strict({name: getattr(self, name) for name in shown})

    def to_frame(self) -> "DataFrame":
        """A row for each penalty, with `best` and `one_se` marking the two choices."""
        table = frame({key: getattr(self, key) for key in ("l1", "l2", "mean", "se")})
        return table.assign(best=table.index == self.best, one_se=table.index == self.one_se)


def cross_validate(
    data: Any,
    y: Any = None,
    *,
    l1: ArrayLike | None = None,
    l2: ArrayLike | None = None,
    l1_ratio: float = 1.0,
    count: int = 50,
    standardize: bool | None = None,
    folds: Folds | None = None,
    groups: Vector | None = None,
    validation: Any = None,
    seed: int = 0,
    scoring: str = "deviance",
    choose: str = "best",
    **keywords: Unpack[Keywords],
) -> CrossValidation:
    """Score a grid of penalties, as for `path`, on held-out folds, and refit at the chosen one.

    An automatic grid goes on past `count` penalties until the best is inside it or the score no
    longer changes. Other keywords than these are `fit`'s.

    Args:
        folds: A count, 5 by default, of stratified folds, or of folds that keep each of the
            `groups` whole. Or each row's fold, as (n,) or a column's name, with −1 for rows that
            always train. Or a scikit-learn splitter, or (train, test) pairs of row positions.
        validation: Rows to score on instead of folds: (X, y), (X, y, weights) or a table.
        scoring: "deviance", "log_loss", "brier", "error" or "1-auc".
        choose: "best" or "one_se".
    """
    if scoring not in SCORINGS:
        raise unknown("scoring", scoring, SCORINGS)
    if choose not in ("best", "one_se"):
        raise unknown("value of choose", choose, ("best", "one_se"))
    if validation is not None and not (folds is None and groups is None):
        raise InputError("Give either validation, or folds and groups.")
    folds = 5 if folds is None else folds
    roles = {"folds": fold_vector(folds), "groups": groups}
    spec, given = resampling_spec(keywords, Keywords, **roles), given_grid(l1, l2)
    count = whole_number("count", count, 1) if given is None else len(given.l1)
    if scoring == "1-auc" and spec.multinomial:
        raise InputError("The scoring '1-auc' is for binary models.")
    dataset = read_dataset(data, y, spec)
    if validation is not None:
        splits = [Split(np.ones(dataset.n, bool), np.arange(0))]
    elif dataset.design is not None and dataset.design.standardises:
        raise InputError(
            "center() and scale() would learn from the held-out rows. Use standardize instead."
        )
    else:
        splits = splits_of(dataset, folds, seed)
    fold = np.full(dataset.n, -1)
    for k, split in enumerate(splits):
        fold[split.test] = k
    with ExitStack() as stack:
        opened = stack.enter_context(Task.open(dataset, None, spec, fits=len(splits) * count + 1))
        task = tested = standardised(opened, standardize, given)
        if validation is not None:
            tested = stack.enter_context(validation_task(task, validation))
            splits = [splits[0]._replace(test=np.arange(tested.dataset.n))]
        search = _Search(task, tested, splits, scoring)
        search.add(given or automatic_grid(task, l1_ratio, count))
        if given is None and count > 1:
            search.extend()
        best, one_se = search.choices()
        chosen = best if choose == "best" else one_se
        out_of_fold = search.probabilities(chosen)
        task = task.asking(l1=search.grid.l1[chosen], l2=search.grid.l2[chosen])
        model = model_of(task, *optimum(task))
    # New rows need no folds or groups.
    kept = {role: name for role, name in model.recipe.roles.items() if role not in roles}
    model = replace(model, recipe=replace(model.recipe, roles=kept))
    coef, intercept, status = map(
        np.array, zip(*(stacked(task, own) for own in search.fits), strict=True)
    )
    measured = *search.grid, search.scores, search.mean, search.se
    by_fold = fold, coef, intercept, status, out_of_fold
    return CrossValidation(scoring, *measured, best, one_se, model, *by_fold)


class _Search:
    """Each fold's fits and scores, over a grid that can grow."""

    def __init__(self, task: Task, tested: Task, splits: list[Split], scoring: str) -> None:
        self._task, self._tested, self._splits, self._scoring = task, tested, splits, scoring
        every_test = np.concatenate([split.test for split in splits])
        self._times_tested = np.bincount(every_test, minlength=tested.dataset.n)
        self.grid = Grid(np.zeros(0), np.zeros(0))
        self.fits: list[list[Fit]] = [[] for _ in splits]
        self.scores = np.zeros((len(splits), 0))

    def add(self, grid: Grid) -> None:
        training = [split.train for split in self._splits]
        fits = fit_folds(self._task, grid, training, keep_strength_per_row=True)
        scored = [
            _score(self._tested, split.test, own, self._scoring)
            for split, own in zip(self._splits, fits, strict=True)
        ]
        scores, sizes = map(np.array, zip(*scored, strict=True))
        if np.isnan(scores).any():
            raise InputError(
                f"A held-out fold has no {self._scoring}: it lacks a class or any weight. Use "
                "fewer folds, or more validation rows."
            )
        self.grid = Grid(*np.hstack([self.grid, grid]))
        self.fits = [old + new for old, new in zip(self.fits, fits, strict=True)]
        self.scores = np.hstack([self.scores, scores])
        self.mean = np.average(self.scores, axis=0, weights=sizes)
        with np.errstate(invalid="ignore"):  # one fold, or an infinite score, has no error
            spread = np.average((self.scores - self.mean) ** 2, axis=0, weights=sizes)
            # Testing the same rows again, as repeated folds do, brings no new evidence.
            repeats = self._times_tested.sum() / np.count_nonzero(self._times_tested)
            self.se = np.sqrt(spread * repeats / (len(sizes) - 1))

    def probabilities(self, position: int) -> np.ndarray:
        """Each input row's mean held-out prediction, under one penalty of the grid."""
        task, times = self._tested, self._times_tested
        total = np.zeros((len(times), *task.family.layout.shape))
        for split, fits in zip(self._splits, self.fits, strict=True):
            z = predicted_logits(task, split.test, [fits[position]])[0]
            np.add.at(total, split.test, task.family.probabilities(z))
        mean = (total.T / np.where(times > 0, times, np.nan)).T
        return spread_over(task.dataset.complete, mean)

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


def _score(
    task: Task, index: np.ndarray, fits: list[Fit], scoring: str
) -> tuple[list[float], float]:
    """Each fit's score on the held-out rows, and their weight."""
    dataset = task.dataset
    y, weights = dataset.y[index], None if dataset.weights is None else dataset.weights[index]
    size = float(len(index) if weights is None else weights.sum())
    scored = (Outcomes.of(task.family, z, y, weights) for z in predicted_logits(task, index, fits))
    return [SCORINGS[scoring](rows) if size else np.nan for rows in scored], size


def predicted_logits(task: Task, index: np.ndarray, fits: list[Fit]) -> np.ndarray:
    """The logits that each fit's model gives some rows: (fits, rows[, k])."""
    z, offset = _logits(task, index, [fit.theta for fit in fits]), task.dataset.offset
    for own, fit in zip(z, fits, strict=True):
        if fit.direction is not None:
            own[:] = task.family.limit(own, _logits(task, index, [fit.direction])[0])
    return z if offset is None else z + offset[index]


def _logits(task: Task, index: np.ndarray, thetas: list[np.ndarray]) -> np.ndarray:
    """(fits, rows[, k]), without the offset."""
    tables = task.family.layout.table(np.array(thetas)).swapaxes(0, 1)
    flat = tables.reshape(len(tables), -1)
    rows = task.rows
    if rows.on_device:  # each row is a group of its own, so that only these leave the device
        place, (distinct, back) = np.full(rows.n, -1), np.unique(index, return_inverse=True)
        place[distinct] = np.arange(len(distinct))
        bare, shape = rows.replace(weights=None, offset=None), (len(distinct), flat.shape[1])
        z = np.concatenate(list(sums_by_group(bare, place, *shape, sums.combinations, flat)))[back]
    else:
        step = max(1024, (1 << 18) // int(rows.entries_per_row + 1))
        parts = (task.dataset.X[index[i : i + step]] for i in range(0, len(index), step))
        z = np.concatenate([Plain(centred(part, rows.centre)).dot(flat) for part in parts])
    return z.reshape(len(index), *tables.shape[1:]).swapaxes(0, 1)

"""The one way in which the command and configs run a `Spec`: resample, fit, then infer.

A plain fit should start at once, so each further step imports its module when it is asked for.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from logreg_jax.data.dataset import Dataset, read_dataset
from logreg_jax.errors import InputError, unknown
from logreg_jax.fitting.fit import fit
from logreg_jax.fitting.spec import BootstrapKeywords, FitKeywords, Keywords, Spec
from logreg_jax.model.fitted import Model
from logreg_jax.runtime.display import Shown
from logreg_jax.status import ANSWERED

if TYPE_CHECKING:
    from logreg_jax.resampling.paths import Path

TASKS = ("fit", "path", "cv", "bootstrap")


@dataclass(frozen=True, repr=False)
class Findings(Shown):
    model: Model
    extras: dict[str, Shown]

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, [self.model.summary(), *self.extras.values()]))

    def to_dict(self) -> dict[str, Any]:
        return self.model.to_dict() | {name: part.to_dict() for name, part in self.extras.items()}


@dataclass(frozen=True)
class Job:
    """A `Spec`, and what to do with it. Flags and config keys carry the names of these fields."""

    spec: Spec
    task: str = "fit"
    grid: Mapping[str, Any] = field(default_factory=dict)  # lists of l1 and l2, if not automatic
    standardize: bool | None = None
    l1_ratio: float = 1.0
    count: int = 50
    folds: int | str = 5
    scoring: str = "deviance"
    choose: str = "best"
    replicates: int = 1000
    seed: int = 0
    threshold: float = 0.5
    profile: bool = False
    tests: bool = False
    effects: bool = False
    check: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """From flags or config keys. Each goes to the spec or the job that has such a field."""
        job = cls(Spec(**_fields(settings, FitKeywords)), **_fields(settings, cls))
        if job.task not in TASKS:
            raise unknown("task", job.task, TASKS)
        if job.task != "fit" and (job.spec.solver != "auto" or job.spec.firth):
            raise InputError("A path, cv or bootstrap runs the default solver, without firth.")
        if not 0 < job.threshold < 1:
            raise InputError(f"threshold must lie between 0 and 1, not {job.threshold}.")
        if job.task != "cv":
            return job
        folds = job.folds if isinstance(job.folds, str) else None
        groups = settings.get("groups") or (None if folds else job.spec.cluster)
        return replace(job, spec=replace(job.spec, folds=folds, groups=groups))

    def path(self, rows: Dataset) -> "Path":
        from logreg_jax.resampling.paths import path

        return path(rows, **self._search_keywords())

    def run(self, rows: Dataset, data: Any, y: Any) -> Findings:
        """`rows` are those read from `data` and `y`."""
        spec, keywords = self.spec, _fields(vars(self.spec), FitKeywords)
        extras: dict[str, Shown] = {}
        if self.task == "path":
            extras["path"] = fits = self.path(rows)
            keywords |= {"l1": fits.l1[-1], "l2": fits.l2[-1], "standardize": fits.standardize}
        if self.task == "cv":
            from logreg_jax.resampling.validation import cross_validate

            how = {name: vars(self)[name] for name in ("folds", "seed", "scoring", "choose")}
            scores = cross_validate(rows, groups=spec.groups, **how, **self._search_keywords())
            extras["cv"], chosen = scores, scores.model.method
            keywords |= {"l1": chosen.l1, "l2": chosen.l2, "standardize": chosen.standardize}
            # New rows need no folds or groups.
            roles = _fields(rows.recipe.roles, FitKeywords)
            rows = replace(rows, recipe=replace(rows.recipe, roles=roles))
        model = fit(rows, **keywords).with_threshold(self.threshold)
        if model.status in ANSWERED and (self.profile or self.tests or self.effects or self.check):
            extras |= self._infer(model, rows, data, y)
        if self.task == "bootstrap":
            from logreg_jax.resampling.bootstrapping import bootstrap

            shared = _fields(keywords, BootstrapKeywords)
            extras["bootstrap"] = bootstrap(
                rows, replicates=self.replicates, seed=self.seed, **shared
            )
        return Findings(model, extras)

    def _search_keywords(self) -> dict[str, Any]:
        own = {"l1_ratio": self.l1_ratio, "count": self.count, "standardize": self.standardize}
        return {**_fields(vars(self.spec), Keywords), **own, **self.grid}

    def _infer(self, model: Model, rows: Dataset, data: Any, y: Any) -> dict[str, Shown]:
        from logreg_jax.stats.assumptions import check_assumptions, id_column
        from logreg_jax.stats.effects import marginal_effects
        from logreg_jax.stats.likelihood import profile_intervals, term_tests

        found: dict[str, Shown] = {}
        if self.profile:
            found["profile"] = profile_intervals(model, rows)
        if self.tests:
            found["tests"] = term_tests(model, rows)
        if self.effects:
            found["effects"] = marginal_effects(model, rows)
        if self.check:
            if ids := id_column(model, data, self.spec.options):  # the fit did not read it
                labelled = read_dataset(data, y, replace(self.spec, ids=ids), recipe=rows.recipe)
                rows = replace(rows, given=labelled.given | rows.given)
            found["assumptions"] = check_assumptions(model, rows, ids=ids)
        return found


def _fields(settings: Mapping[str, Any], kind: type) -> dict[str, Any]:
    return {name: settings[name] for name in kind.__annotations__ if name in settings}

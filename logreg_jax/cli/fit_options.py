"""The options of `logreg fit`, by topic."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from logreg_jax.cli.shared import assignments, flag
from logreg_jax.errors import InputError


@dataclass(frozen=True)
class ModelOptions:
    positive: Annotated[
        str | None, Option(help="The event; by default the last declared or sorted label.")
    ] = None
    weights: Annotated[str | None, Option(help="A column of weights.")] = None
    weight_type: Annotated[
        str | None, Option(help="frequency or sampling; by default judged from the weights.")
    ] = None
    class_weight: Annotated[
        list[str] | None, Option(help="'balanced', or CLASS=WEIGHT. Repeatable.")
    ] = None
    offset: Annotated[str | None, Option(help="A column added to the log-odds.")] = None
    trials: Annotated[
        str | None, Option(help="A column of trials; the outcome counts successes.")
    ] = None
    intercept: Annotated[bool, Option(help="Fit an intercept.")] = True
    multinomial: Annotated[bool, flag("multinomial", "Model more than two classes.")] = False
    penalty_factor: Annotated[
        list[str] | None, Option(help="TERM=FACTOR scales one penalty. Repeatable.")
    ] = None
    standardize: Annotated[
        bool | None,
        Option(help="Penalise as if columns had unit variance. On for an automatic grid."),
    ] = None
    tol: Annotated[
        float | None, Option(help="The remaining step at which to stop, in standard errors.")
    ] = None
    max_steps: Annotated[int | None, Option(help="The most steps to take.")] = None
    precision: Annotated[str, Option(help="auto, float64 or float32.")] = "auto"
    progress: Annotated[bool | None, Option(help="Force the progress bar on or off.")] = None

    def keywords(self) -> dict[str, Any]:
        balanced = self.class_weight == ["balanced"]
        return vars(self) | {
            "class_weight": "balanced"
            if balanced
            else self.class_weight and assignments("class-weight", self.class_weight),
            "penalty_factor": self.penalty_factor
            and assignments("penalty-factor", self.penalty_factor),
        }


@dataclass(frozen=True)
class SolverOptions:
    solver: Annotated[
        str, Option(help="auto, newton, lbfgs, gd, optax_lbfgs, or an optax name such as adam.")
    ] = "auto"
    step_size: Annotated[
        float | None, Option("--step-size", "--learning-rate", help="For gd and optax solvers.")
    ] = None
    batch_size: Annotated[int | None, Option(help="Train on mini-batches of this many rows.")] = (
        None
    )
    epochs: Annotated[int | None, Option(help="Passes of mini-batch training; 10 by default.")] = (
        None
    )
    schedule: Annotated[
        str | None, Option(help="constant, cosine or linear, for mini-batches.")
    ] = None
    validation: Annotated[
        str | None, Option(help="A file of held-out rows, to stop mini-batches early.")
    ] = None
    patience: Annotated[
        int | None, Option(help="Epochs without gain before stopping; 3 by default.")
    ] = None
    checkpoint: Annotated[
        str | None, Option(help="A file from which mini-batch training resumes.")
    ] = None

    def build(self, seed: int) -> Any:
        from logreg_jax.solvers.choice import by_name, minibatch_by_name

        given = {name: value for name, value in list(vars(self).items())[2:] if value is not None}
        if self.batch_size is not None:
            return minibatch_by_name(self.solver, self.step_size, seed=seed, **given)
        if given:
            raise InputError(
                f"--{next(iter(given))} is for mini-batches, so it needs --batch-size."
            )
        return by_name(self.solver, self.step_size)


@dataclass(frozen=True)
class Resampling:
    path: Annotated[bool, flag("path", "Fit a grid of penalties, given or automatic.")] = False
    cv: Annotated[
        str | None,
        Option("--cv", "--folds", help="Choose the penalty by so many folds, or a column of them."),
    ] = None
    groups: Annotated[str | None, Option(help="A column whose groups stay whole in --cv.")] = None
    scoring: Annotated[str, Option(help="deviance, log_loss, brier, error or 1-auc.")] = "deviance"
    choose: Annotated[str, Option(help="best or one_se.")] = "best"
    l1_ratio: Annotated[
        float, Option("--l1-ratio", help="The lasso's share in an automatic grid.")
    ] = 1.0
    count: Annotated[int, Option(help="The length of an automatic grid.")] = 50
    plot: Annotated[
        str | None, Option(help="Draw the path or CV curve to this .png, .svg or .pdf.")
    ] = None
    bootstrap: Annotated[
        int | None, Option("--bootstrap", "--replicates", help="So many bootstrap replicates.")
    ] = None
    seed: Annotated[int, Option(help="For folds, replicates and shuffling.")] = 0


@dataclass(frozen=True)
class Inference:
    check: Annotated[bool, flag("check", "Check the model's assumptions.")] = False
    profile: Annotated[bool, flag("profile", "Add profile-likelihood intervals.")] = False
    tests: Annotated[bool, flag("tests", "Add a likelihood-ratio test of each term.")] = False
    effects: Annotated[bool, flag("effects", "Add average marginal effects.")] = False


@dataclass(frozen=True)
class Cluster:
    coordinator: Annotated[
        str | None, Option(help="HOST:PORT of process 0, for a distributed fit.")
    ] = None
    processes: Annotated[
        int | None, Option("--processes", "--num-processes", help="How many processes take part.")
    ] = None
    process_id: Annotated[int | None, Option(help="This process's number, from 0.")] = None

    def join(self, data: str) -> str:
        """Join the run, if there is one. Returns this process's name for the data."""
        if self == Cluster():
            return data
        from logreg_jax.runtime import processes

        processes.start(self.coordinator or "", self.processes, self.process_id)
        return data.replace("{process}", str(self.process_id))

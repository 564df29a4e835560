"""The arguments of `logreg fit`, by topic."""

from argparse import ArgumentTypeError

from logreg_jax.cli.parsing import Argument, on_or_off, repeatable, switch
from logreg_jax.cli.shared import DATA, JSON, READING, WEIGHTS


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number, or several with commas") from None


def _covariance(text: str) -> str | None:
    if text.lower() == "none":
        return None
    return text.upper() if text[-1:].isdigit() else text


FITTING = [
    DATA,
    Argument("formula", "Such as 'y ~ a + b', or just the outcome for all other columns."),
    Argument("--out", "Save the model to this JSON file."),
    JSON,
    Argument("--threshold", "The probability from which to predict the event.", type=float),
    switch("--history", "Keep each step's cost in the saved model."),
    on_or_off("--progress", "Force the progress bar on or off."),
]
MODEL = [
    Argument("--positive", "The event; by default the last declared or sorted label."),
    WEIGHTS,
    Argument("--weight-type", "frequency or sampling; by default judged from the weights."),
    repeatable("--class-weight", "'balanced', or CLASS=WEIGHT."),
    Argument("--offset", "A column added to the log-odds."),
    Argument("--trials", "A column of trials; the outcome counts successes."),
    on_or_off("--intercept", "Fit an intercept; on by default."),
    switch("--multinomial", "Model more than two classes."),
    switch("--firth", "Firth's bias-reduced fit, finite under separation."),
    Argument("--covariance", "auto (default), model, HC0 to HC3, CR0 or none.", type=_covariance),
    Argument("--cluster", "A column of ids, for cluster-robust errors."),
]
PENALTIES = [
    Argument("--l2", "The ridge penalty, 1/C. A list with commas for a grid.", type=_numbers),
    Argument("--l1", "The lasso penalty. A list with commas for a grid.", type=_numbers),
]
SCALING = [
    repeatable("--penalty-factor", "TERM=FACTOR scales one penalty."),
    on_or_off("--standardize", "Penalise columns at unit variance. On for an automatic grid."),
]
INFERENCE = [
    switch("--check", "Check the model's assumptions."),
    switch("--profile", "Add profile-likelihood intervals."),
    switch("--tests", "Add a likelihood-ratio test of each term."),
    switch("--effects", "Add average marginal effects."),
]
RESAMPLING = [
    switch("--path", "Fit a grid of penalties, given or automatic."),
    Argument("--cv --folds", "Choose the penalty by so many folds, or a column of them."),
    Argument("--groups", "A column whose groups stay whole in --cv."),
    Argument("--scoring", "deviance (default), log_loss, brier, error or 1-auc."),
    Argument("--choose", "best (default) or one_se."),
    Argument("--l1-ratio", "The lasso's share in an automatic grid; 1 by default.", type=float),
    Argument("--count", "The length of an automatic grid; 50 by default.", type=int),
    Argument("--plot", "Draw the path or CV curve to this .png, .svg or .pdf."),
    Argument("--bootstrap --replicates", "So many bootstrap replicates.", type=int),
    Argument("--seed", "For folds, replicates and shuffling; 0 by default.", type=int),
]
SOLVING = [
    Argument("--solver", "auto, newton, lbfgs, gd, optax_lbfgs, or an optax name such as adam."),
    Argument("--step-size --learning-rate", "For gd and optax solvers.", type=float),
    Argument("--tol", "The remaining step at which to stop, in standard errors.", type=float),
    Argument("--max-steps", "The most steps to take.", type=int),
    Argument("--precision", "auto (default), float64 or float32."),
    Argument("--engine", "jax, numpy, or auto (default) for NumPy where JAX would be slower."),
]
MINI_BATCHES = [
    Argument("--batch-size", "Train on mini-batches of this many rows.", type=int),
    Argument("--epochs", "Passes over the rows; 10 by default.", type=int),
    Argument("--schedule", "constant (default), cosine or linear."),
    Argument("--validation", "A file of held-out rows, to stop early."),
    Argument("--patience", "Epochs without gain before stopping; 3 by default.", type=int),
    Argument("--checkpoint", "A file from which training resumes."),
]
CLUSTER = [
    Argument("--coordinator", "HOST:PORT of process 0."),
    Argument("--processes --num-processes", "How many processes take part.", type=int),
    Argument("--process-id", "This process's number, from 0.", type=int),
]
ARGUMENTS = {
    "fitting": FITTING,
    "the model": MODEL,
    "penalties": PENALTIES + SCALING,
    "inference": INFERENCE,
    "resampling": RESAMPLING,
    "solving": SOLVING,
    "mini-batches": MINI_BATCHES,
    "reading": READING,
    "several processes": CLUSTER,
}

"""The plain facts that a model keeps about its fit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Method:
    intercept: bool
    l2: float
    l1: float
    standardize: bool
    firth: bool
    class_weight: tuple[float, ...] | None
    covariance: str | None  # the kind of standard errors
    no_errors_because: str | None
    solver: str
    steps: int
    device: str
    precision: str
    engine: str = "jax"
    weight_type: str | None = None  # "frequency" or "sampling"
    proportions: bool = False  # the outcome was shares, not labels or successes

    @property
    def penalised(self) -> bool:
        return bool(self.l1 or self.l2)


@dataclass(frozen=True)
class Measures:
    """None marks a measure that does not apply to the fit."""

    n_used: int
    n_dropped: int
    n_obs: float  # the sum of weights or trials
    n_events: float | None
    separation: str  # "none", "quasi-complete" or "complete"
    n_separated_rows: int
    n_parameters: int
    cost: float
    loglik: float
    penalized_loglik: float | None
    deviance: float
    null_deviance: float
    mcfadden_r2: float
    df_residual: float | None
    aic: float | None
    bic: float | None
    n_clusters: int | None = None
    dispersion: float | None = None  # of rows with several trials: Pearson's χ² / df_residual

    @property
    def df_tests(self) -> int | None:
        """The degrees of freedom of clustered tests and intervals, which use Student's t."""
        return None if self.n_clusters is None else self.n_clusters - 1

"""scikit-learn's `LogisticRegression` and `LogisticRegressionCV`, on this library's solver.

`solver`, `dual`, `intercept_scaling`, `random_state`, `n_jobs` and `verbose` are accepted and have
no effect: every setting reaches the same optimum, and the intercept is never penalised.
"""

from logreg_jax.sklearn.classifier import LogisticRegression
from logreg_jax.sklearn.cross_validated import LogisticRegressionCV

__all__ = ["LogisticRegression", "LogisticRegressionCV"]

"""Logistic regression on JAX.

Names are imported on first use, so that `logreg --help` and prediction never start JAX.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "core.cost": [
        "closed_form_gradient",
        "cost",
        "log_likelihood",
        "logits",
        "loss",
        "sample",
    ],
    "core.layout": ["Params"],
    "core.losses": ["hinge_loss", "log_odds", "logistic_loss", "odds", "sigmoid", "squared_loss"],
    "errors": ["InputError"],
    "experiment.running": ["run_experiment"],
    "fitting.fit": ["fit"],
    "gradcheck": ["check_gradient"],
    "model.fitted": ["Model"],
    "runtime.processes": ["alone"],
    "report.page": ["write_report"],
    "resampling.bootstrapping": ["bootstrap"],
    "resampling.paths": ["path"],
    "resampling.validation": ["cross_validate"],
    "solvers.first_order": ["GradientDescent"],
    "solvers.minibatch.description": ["MiniBatch"],
    "solvers.traced.solve": ["solve"],
    "stats.assumptions": ["check_assumptions"],
    "stats.effects": ["marginal_effects"],
    "stats.evaluation": ["evaluate"],
    "stats.influence": ["influence"],
    "stats.likelihood": ["compare", "profile_intervals", "term_tests"],
    "model.storage": ["load"],
    "data.table": ["ReadOptions"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

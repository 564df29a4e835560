"""`logreg run`."""

import math

import logreg_jax as lr
from logreg_jax.cli.parsing import Argument
from logreg_jax.cli.shared import note
from logreg_jax.experiment.seeds import Band, over_seeds

ARGUMENTS = {
    "running": [
        Argument("config", "A TOML file, such as those in configs/."),
        Argument("--out", "A new folder for the results. Required.", required=True),
        Argument("--process-id", "This process's number, for a distributed config.", type=int),
    ]
}


def run(config: str, out: str, process_id: int | None = None) -> None:
    results = lr.run_experiment(config, out, process_id)
    if process_id:
        return
    if len(means := over_seeds(results)) < len(results):
        results = means
        note("Means over seeds, ± one standard deviation. results.csv has every run.")
    keys = dict.fromkeys(key for row in results for key in row if not key.startswith("coef."))
    cells = [[_cell(row.get(key)) for key in keys] for row in results]
    print(lr.Summary([], list(keys), cells).whole())
    note(f"Wrote {out}")


def _cell(value: object) -> str:
    if isinstance(value, Band):
        if math.isnan(value.mean):
            return ""
        sd = float(f"{value.sd:.2g}")
        return f"{value.mean:.6g}" + (f" ± {sd:g}" if sd > 0 else "")
    if value is None:
        return ""
    return f"{value:.6g}" if isinstance(value, float) else str(value)

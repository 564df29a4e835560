"""`logreg report`."""

from typing import Any

import logreg_jax as lr
from logreg_jax.cli.parsing import Argument
from logreg_jax.cli.shared import DATA, MODEL, OUTCOME, READING, note, protect, rereadable
from logreg_jax.model.sets import load_one

OUT = Argument("--out", "The HTML file to write; report.html by default.")
ARGUMENTS = {"reporting": [MODEL, DATA, OUT, OUTCOME], "reading": READING}


def run(
    model: str, data: str, out: str = "report.html", outcome: str | None = None, **reading: Any
) -> None:
    protect([model, data], out)
    fitted = load_one(model)
    with rereadable(data) as file:
        lr.write_report(fitted, file, outcome, out=out, options=lr.ReadOptions(**reading))
    note(f"Wrote {out}")

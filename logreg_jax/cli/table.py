"""`logreg table`."""

from pathlib import Path
from typing import Any

import logreg_jax as lr
from logreg_jax.cli.parsing import Argument, on_or_off, repeatable
from logreg_jax.cli.shared import JSON, show
from logreg_jax.model.sets import load_one

FORMATS = {
    "text": lambda table: table.summary().whole(),
    "markdown": lr.ModelTable.to_markdown,
    "latex": lr.ModelTable.to_latex,
    "html": lr.ModelTable.to_html,
}
ARGUMENTS = {
    "the table": [
        Argument("models", "Files written by fit --out.", nargs="+"),
        Argument("--format", "Plain text by default.", choices=list(FORMATS)),
        repeatable("--name", "Each column's heading, in place of its file's name."),
        on_or_off("--odds-ratios", "With intervals (the default), or else estimates and errors."),
        Argument("--level", "The intervals' coverage; 0.95 by default.", type=float),
        Argument("--digits", "The least number of decimals; 2 by default.", type=int),
        JSON,
    ]
}


def run(
    models: list[str],
    format: str = "text",
    name: list[str] | None = None,
    json: bool = False,
    **keywords: Any,
) -> None:
    names = name or [Path(path).stem for path in models]
    if not len(set(names)) == len(names) == len(models):
        raise lr.InputError("Each model needs a heading of its own. Give one --name for each.")
    table = lr.table(dict(zip(names, map(load_one, models), strict=True)), **keywords)
    if json:
        show(table, as_json=True)
    else:
        print(FORMATS[format](table))

"""Predictions as CSV, in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.compute import binary_join_element_wise as join

from logreg_jax.data.files.arrow import from_numpy, is_plain, text_array
from logreg_jax.data.files.labelled import Labelled
from logreg_jax.data.new_rows import NewRows
from logreg_jax.errors import InputError
from logreg_jax.model.fitted import Model
from logreg_jax.model.sets import Models
from logreg_jax.runtime.display import FORMULA, NUMBER, csv_text


@dataclass(frozen=True)
class PredictionWriter:
    model: Model | Models
    kept: tuple[str, ...]  # input columns to copy
    level: float | None  # of the interval, if one is wanted
    threshold: float | None

    def write(
        self, batches: Iterator[NewRows], file: IO[bytes], escape_controls: bool
    ) -> tuple[int, int]:
        """Returns how many rows had no prediction, and how many blank lines lay between rows."""
        empty, blank, header = 0, 0, self._header()
        for rows in batches:
            text, missing = self._lines(rows)
            file.write(header)  # after the first batch, so that most faults leave no output
            file.write(bytes(text).translate(None, CONTROLS) if escape_controls else text)
            header, empty = b"", empty + missing
            if rows.batch is not None and rows.batch.lines is not None:
                blank += int((np.diff(rows.batch.lines) - 1).sum())
        file.write(header)
        return empty, blank

    def _header(self) -> bytes:
        if isinstance(self.model, Models):
            own = [f"probability_{target}" for target in self.model.targets]
        else:
            scores = [f"probability_{label}" for label in self.model.classes]
            own = [*(scores if self.model.positive is None else ["probability"]), "class"]
            if self.level is not None:
                ends = (
                    [f"_{c}" for c in self.model.classes] if self.model.positive is None else [""]
                )
                own += [bound + end for bound in ("low", "high") for end in ends]
        kept = [f"input_{name}" if name in own else name for name in self.kept]
        return csv_text([kept + own]).encode()

    def _lines(self, rows: NewRows) -> tuple[pa.Buffer | bytes, int]:
        if self.kept and rows.batch is None:
            raise InputError("An array has no named columns to keep.")
        copied = rows.batch.cells[-len(self.kept) :] if rows.batch and self.kept else []
        p, others = self._predicted(rows)
        columns = [*map(_quoted, copied), *map(_decimal, p), *others]
        comma, newline, nothing = text_array([",", "\n", ""])
        lines = join(join(*columns, comma), nothing, newline)
        size = pc.sum(pc.binary_length(lines)).as_py()
        return lines.buffers()[2].slice(0, size) if size else b"", int(np.isnan(p[0]).sum())

    def _predicted(self, rows: NewRows) -> tuple[np.ndarray, list[pa.Array]]:
        """The columns of probabilities, and those that follow them."""
        model = self.model
        if isinstance(model, Models):
            if (self.level, self.threshold) != (None, None):
                raise InputError("--interval and --threshold are for a file of one model.")
            return rows.spread(model[0].family.probabilities(model.logits_of(rows))).T, []
        if self.level is None:
            p, bounds = rows.spread(model.family.probabilities(model.logits_of(rows))), []
        else:
            interval = model.interval_of(rows, self.level)
            p, *bounds = map(rows.spread, (interval.probability, interval.low, interval.high))
        choices = model.choose(p, self.threshold)
        labels = _quoted(text_array([*map(str, model.classes), ""]))
        chosen = labels.take(from_numpy(choices % len(labels)))
        ends = [_decimal(end) for bound in bounds for end in np.atleast_2d(bound.T).copy()]
        return np.atleast_2d(p.T), [chosen, *ends]


CONTROLS = bytes(code for code in [*range(32), 127] if code != ord("\n"))


def _decimal(values: np.ndarray) -> pa.Array:
    text = from_numpy(values).cast(pa.string())
    return pc.replace_substring(text, "nan", "") if np.isnan(values).any() else text


def _quoted(cells: pa.Array | pa.ChunkedArray | Labelled) -> pa.Array:
    """Copied text as CSV fields that no spreadsheet takes for a formula."""
    if isinstance(cells, Labelled):
        cells = text_array(cells.factor.lookup(map(str, cells.factor.levels), "").tolist())
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if not is_plain(cells.type):  # such as a UUID
        cells = text_array(["" if cell is None else str(cell) for cell in cells.to_pylist()])
    nothing, apostrophe, quote = text_array(["", "'", '"'])
    text = cells.cast(pa.string()).fill_null(nothing)
    risky = pc.and_not(
        pc.match_substring_regex(text, f"^({FORMULA.pattern})"),
        pc.match_substring_regex(text, f"^({NUMBER.pattern})$"),
    )
    text = pc.if_else(risky, join(nothing, text, apostrophe), text)
    wrapped = join(nothing, pc.replace_substring(text, '"', '""'), nothing, quote)
    return pc.if_else(pc.match_substring_regex(text, '[,;"\t\r\n]'), wrapped, text)

"""Stata, SPSS and SAS files, through pyreadstat, with their value labels and missing codes."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from logreg_jax.data.files.cells import number_or_none
from logreg_jax.data.table import Factor, Header, Label, ReadOptions, as_factor
from logreg_jax.errors import InputError

READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


class Labelled(NamedTuple):
    """A column of codes with labels. The formula, or the fitted model, says which it needs."""

    codes: np.ndarray
    factor: Factor  # in the codes' order
    is_covered: bool  # otherwise it is an amount with a few labels, such as 90 for "90 or over"

    def column(self, as_text: bool, as_numbers: bool) -> np.ndarray | Factor:
        return self.factor if as_text or (self.is_covered and not as_numbers) else self.codes


class LabelledFile:
    def __init__(self, path: str, options: ReadOptions) -> None:
        if options.skip_rows or options.skip_footer:
            raise InputError(f"--skip-rows and --skip-footer do not apply to {path}.")
        self.label, self._options = path, options
        self._meta = self._read(path, READERS[Path(path).suffix.lower()], metadataonly=True)[1]
        self.header = Header(self._meta.column_names)
        self._label_sets = self._meta.value_labels
        if path.lower().endswith(".sas7bdat"):  # SAS keeps the labels in a file of their own
            catalogues = Path(path).with_suffix(".sas7bcat"), Path(path).parent / "formats.sas7bcat"
            if catalogue := next(filter(Path.exists, catalogues), None):
                self._label_sets = self._read(str(catalogue), "read_sas7bcat")[1].value_labels

    def _read(self, path: str, reader: str, **keywords: object) -> tuple[dict[str, Any], Any]:
        try:
            import pyreadstat
        except ImportError:
            message = f"Reading {path} needs pyreadstat: pip install 'logreg-jax[readstat]'."
            raise InputError(message) from None
        if self._options.encoding != ReadOptions.encoding and reader != "read_por":
            keywords["encoding"] = self._options.encoding
        try:
            return getattr(pyreadstat, reader)(path, output_format="dict", **keywords)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise InputError(
                f"Cannot read {path}: {error}. Save it again, or name its --encoding."
            ) from error

    def batches(self, positions: list[int]) -> Iterator[tuple[list[Any], int]]:
        names = [self.header.names[at] for at in positions or [0]]
        reader = READERS[Path(self.label).suffix.lower()]
        columns, _ = self._read(self.label, reader, usecols=list(set(names)))
        if rows := len(columns[names[0]]):
            yield [self._cells(name, columns[name]) for name in names[: len(positions)]], rows

    def _cells(self, name: str, values: Any) -> Any:
        from logreg_jax.data.files.arrow import from_numpy, from_python

        labels = self._label_sets.get(self._meta.variable_to_label.get(name), {})
        stored = self._meta.readstat_variable_types[name]
        if stored == "string":  # all three programs write missing text as blank
            return _with_nulls([labels.get(value, value) or None for value in values])
        try:
            codes = np.array(values, np.float32 if stored == "float" else float)
        except TypeError:  # dates and times
            return from_python(list(values))
        if labels:
            markers = np.array([*map(number_or_none, self._options.missing)], float)
            return _labelled(np.where(np.isin(codes, markers), np.nan, codes), labels)
        is_whole = (abs(codes) < 2**53).all() and (codes == np.rint(codes)).all()
        return from_numpy(codes.astype(np.int64) if is_whole else codes)  # ids keep their digits


def _labelled(codes: np.ndarray, labels: dict[Label, str]) -> Labelled:
    plain, uses = as_factor(codes), Counter(labels.values())
    names: dict[Label, Label] = {
        code: text.strip() if uses[text] == 1 else f"{text} ({code:g})"  # codes stay distinct
        for code, text in labels.items()
        if not isinstance(code, str) and text.strip()
    }
    levels = tuple(names.get(code, code) for code in plain.levels)
    is_covered = all(code in names for code in plain.levels)
    return Labelled(
        codes, Factor(plain.codes, levels, declared=True, values=plain.levels), is_covered
    )


def _with_nulls(texts: list[str | None]) -> Any:
    """Text with nulls, without the import of pandas that `pyarrow.array` makes."""
    import pyarrow as pa

    from logreg_jax.data.files.arrow import text_array

    present = np.packbits(np.array([text is not None for text in texts], bool), bitorder="little")
    _, offsets, data = text_array([text or "" for text in texts]).buffers()
    return pa.StringArray.from_buffers(len(texts), offsets, data, pa.py_buffer(present))

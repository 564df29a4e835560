"""What all plots share: axes, safe labels and saving."""

import io
import warnings
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from logreg_jax.errors import InputError, printable
from logreg_jax.runtime.output import PathArgument, atomically

GREY = "#777777"
LONGEST_LABEL = 44
MOST_IN_LEGEND = 10


def new_axes(width: float = 4.6, height: float = 3.4) -> Axes:
    """Axes on a figure of their own, which needs no display and leaves pyplot's state alone."""
    return Figure(figsize=(width, height), layout="constrained").add_subplot()


def prepared(ax: Axes | None, title: str, x: str, y: str, height: float = 3.4) -> Axes:
    """The given axes, or new ones that pyplot shows, with their labels."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(5.5, height), layout="constrained")[1]
    ax.set(title=label(title), xlabel=label(x), ylabel=label(y))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(text: object) -> str:
    """Text that matplotlib shows as it is: no mathematics, and no hiding from legends."""
    shown = printable(text)
    shown = shown if len(shown) <= LONGEST_LABEL else shown[: LONGEST_LABEL - 1] + "…"
    return (f" {shown}" if shown.startswith("_") else shown).replace("$", r"\$")


def legend(ax: Axes) -> Axes:
    if 0 < len(ax.get_legend_handles_labels()[0]) <= MOST_IN_LEGEND:
        ax.legend(frameon=False, fontsize="small")
    return ax


def rendered(ax: Axes, kind: str) -> bytes:
    if kind not in ("png", "svg", "pdf"):
        raise InputError(f"A plot's file must end in .png, .svg or .pdf, not {kind!r}.")
    buffer, metadata = io.BytesIO(), {"Date": None} if kind == "svg" else None
    settings = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "logreg"})
    with settings, warnings.catch_warnings():
        if kind == "svg":  # its text is drawn by the viewer, from fonts of any script
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        ax.figure.savefig(buffer, format=kind, dpi=130, metadata=metadata)  # type: ignore[union-attr]
    return buffer.getvalue()


def save(ax: Axes, path: PathArgument) -> None:
    content = rendered(ax, Path(path).suffix[1:].lower())
    with atomically(path) as file:
        file.write(content)

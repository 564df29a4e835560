"""What a gradient check found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from logreg_jax.runtime.display import Shown, Summary, frame, strict

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

YOUR_GRADIENT, YOUR_COST = "your gradient", "your cost"


class Comparison(NamedTuple):
    """One method against finite differences at one point, by its worst coordinate."""

    quantity: str  # "gradient" or "Hessian"
    method: str
    dtype: str
    point: str
    coordinate: str
    value: float
    expected: float
    tolerance: float

    @property
    def error(self) -> float:
        return abs(self.value - self.expected)

    @property
    def excess(self) -> float:
        """The error in tolerances: above 1 is a failure."""
        return self.error / self.tolerance if np.isfinite(self.error) else np.inf

    @property
    def label(self) -> str:
        if self.method in (YOUR_GRADIENT, YOUR_COST):
            return self.method if self.method == YOUR_GRADIENT else "your cost's slope"
        return f"{self.quantity}, {self.method}"

    @property
    def rank(self) -> tuple[bool, bool, bool, float]:
        """Failures lead; of those, the user's gradient, then gradients before their Hessians."""
        failed = self.excess > 1
        yours, first_order = self.method == YOUR_GRADIENT, self.quantity == "gradient"
        return failed, yours, failed and first_order, self.excess

    def cells(self) -> list[str]:
        where = self.label, self.dtype, self.point, self.coordinate
        verdict = "ok" if self.excess <= 1 else "FAILED"
        return [*where, f"{self.error:.1e}", f"{self.tolerance:.1e}", verdict]

    def to_dict(self) -> dict[str, Any]:
        return strict(self._asdict() | {"error": self.error, "passed": self.excess <= 1})


class Taylor(NamedTuple):
    """|cost(β + hv) − cost(β)|, and that less h·∇cost·v, which falls as h² if ∇cost is right."""

    steps: np.ndarray
    change: np.ndarray
    remainder: np.ndarray


@dataclass(frozen=True, repr=False)
class GradientCheck(Shown):
    """The comparisons of `check_gradient`. It is true if all of them passed."""

    comparisons: list[Comparison]
    taylor: Taylor
    scope: str
    untested: tuple[str, ...] = ()  # arguments that were not varied, and methods that cannot run
    subject: str = "the library's cost"
    mistakes: tuple[str, ...] = ()  # what is wrong with each function that failed
    notes: tuple[str, ...] = ()  # conventions that were inferred, and cautions

    @property
    def worst(self) -> Comparison:
        return max(self.comparisons, key=lambda c: c.rank)

    @property
    def passed(self) -> bool:
        return bool(self.worst.excess <= 1)

    def __bool__(self) -> bool:
        return self.passed

    def assert_passed(self) -> None:
        """For tests: raise an `AssertionError` with the report if any comparison failed."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(repr(self))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The Taylor remainders, on matplotlib axes."""
        from logreg_jax.report.plots import taylor

        return taylor(self.taylor, ax)

    def summary(self) -> Summary:
        by_method = {c[:3]: c for c in sorted(self.comparisons, key=lambda c: (c[:3], c.excess))}
        shown = sorted(
            by_method.values(),
            key=lambda c: (c.method != YOUR_GRADIENT, c.quantity != "gradient", c.method),
        )
        worst = self.worst
        verdict = (
            f"Worst: {worst.label} in {worst.dtype}, at {worst.point}, "
            f"has {worst.value:.9g} for {worst.coordinate}, where finite differences give "
            f"{worst.expected:.9g}: an error of {worst.error:.2g} against a tolerance of "
            f"{worst.tolerance:.2g}."
        )
        title = f"Gradient check {'passed' if self.passed else 'FAILED'}"
        if self.untested:
            title += f"; untested: {', '.join(self.untested)}"
        columns = ["", "dtype", "worst point", "coordinate", "error", "tolerance", ""]
        heading = [f"{title}. Checked: {self.subject}.", *self.mistakes, *self.notes, self.scope]
        return Summary(heading, columns, [c.cells() for c in shown], [verdict])

    def to_dict(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "mistakes": list(self.mistakes),
            "notes": list(self.notes),
            "untested": list(self.untested),
            "worst": self.worst.to_dict(),
            "comparisons": [comparison.to_dict() for comparison in self.comparisons],
        }

    def to_frame(self) -> "DataFrame":
        """A row for each comparison."""
        keys = (*Comparison._fields, "error")
        columns = {key: [getattr(c, key) for c in self.comparisons] for key in keys}
        return frame(columns, [c.label for c in self.comparisons])

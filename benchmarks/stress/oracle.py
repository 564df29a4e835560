"""Judge a fit by NumPy and SciPy alone, with sums in long double and curvature by QR.

One huge cell can make the Newton decrement tiny far from the optimum. So Newton's method here ends
only when its step moves no row's logits, which also proves that the optimum is finite.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import linprog

RIGHT, UNDECIDED = "right", "undecided"
MOST_DISTANCE = 5e-3  # from the optimum, in standard errors
MOST_SE_ERROR = 5e-3
MOST_STEPS = 200


@dataclass(frozen=True)
class Claim:
    """What the library said of one fit. `table` and `se` are (d + 1[, k]), the intercept first."""

    table: np.ndarray
    status: str
    weights: np.ndarray | None = None
    l1: float = 0.0
    l2: float = 0.0
    firth: bool = False
    se: np.ndarray | None = None
    sandwich: bool = False


def judge(X, y, claim):
    """RIGHT, UNDECIDED, or "kind of fault: details"."""
    weights = np.ones(len(y)) if claim.weights is None else claim.weights
    table = claim.table.reshape(len(claim.table), -1)
    X, y, weights = np.asarray(X, float)[weights > 0], y[weights > 0], weights[weights > 0]
    if len(set(y)) < max(table.shape[1], 2):
        return "false converged: a class has no rows" if claim.status == "converged" else RIGHT
    independent = _independent(X) | bool(claim.l1 or claim.l2)
    kept = np.r_[True, ~np.isnan(table[1:]).any(axis=1)]
    with np.errstate(all="ignore"):
        if claim.status == "aliased" and kept.all():
            return "false alias: the columns have full rank" if independent.all() else RIGHT
        if claim.status not in ("converged", "aliased"):
            problem = Problem(X[:, independent], y, weights, claim)
            return _judge_no_optimum(problem, claim.status)
        if (independent != kept[1:]).any():
            return f"false alias: kept {kept[1:] * 1}, but {independent * 1} are independent"
        return _judge_optimum(Problem(X[:, independent], y, weights, claim), claim, kept)


def _independent(X):
    """The columns that are no combination of earlier ones, at the tolerance of R's `lm`."""
    basis, found = np.full((len(X), 1), len(X) ** -0.5), []
    for column in (X - X[0]).T:
        rest = column - basis @ (basis.T @ column)
        rest -= basis @ (basis.T @ rest)
        found.append(np.linalg.norm(rest) > 1e-7 * np.linalg.norm(column))
        if found[-1]:
            basis = np.c_[basis, rest / np.linalg.norm(rest)]
    return np.array(found)


def _judge_no_optimum(problem, status):
    separated = problem.is_separated()
    if separated and "separated" in status:
        return RIGHT
    if status != "separated":
        return f"gave up: {status}, on rows that are {'' if separated else 'not '}separated"
    finite = problem.penalised or problem.minimise(np.zeros(problem.free.shape, np.longdouble))[1]
    return "false separated: the optimum is finite" if finite else UNDECIDED


def _judge_optimum(problem, claim, kept):
    theta = problem.theta(claim.table[kept])
    if not np.isfinite(theta).all():
        return "false converged: the coefficients are not finite"
    best, finished = problem.minimise(min(theta, 0 * theta, key=problem.value))
    distance = float(2 * max(problem.value(theta) - problem.value(best), 0)) ** 0.5
    if distance > MOST_DISTANCE:
        return f"false converged: {distance:.2g} standard errors from the optimum"
    if not finished:
        return "false converged: the rows are separated" if problem.is_separated() else UNDECIDED
    if claim.se is not None:
        stated = _with_base(claim.se[kept])[problem.free]
        error = abs(stated / problem.errors(best, claim.sandwich) - 1).max()
        if not error < MOST_SE_ERROR:
            return f"wrong standard error: off by {error:.2%}"
    return RIGHT


def _with_base(table):
    """A binary model is a multinomial whose first class has the logit 0."""
    table = table.reshape(len(table), -1)
    return np.c_[np.zeros(len(table)), table] if table.shape[1] == 1 else table


class Problem:
    """θ is a table (d + 1, k) about the columns' medians, of which the `free` entries vary."""

    def __init__(self, X, y, weights, claim):
        self.centre = np.median(X, axis=0).astype(np.longdouble)
        self.A, self.weights, self.firth = (
            np.c_[np.ones(len(X)), X - self.centre],
            weights,
            claim.firth,
        )
        self.own = np.eye(int(y.max()) + 1, dtype=bool)[y.astype(int)]
        self.penalised = bool(claim.l1 or claim.l2 or claim.firth)
        self.free = np.ones((self.A.shape[1], self.own.shape[1]), bool)
        self.free[: 1 if self.penalised and self.own.shape[1] > 2 else None, 0] = False
        slopes = (np.arange(len(self.free)) > 0)[:, None] * self.free
        self.l1, self.l2 = claim.l1 * slopes, claim.l2 * slopes

    def theta(self, table):
        theta = _with_base(table).astype(np.longdouble)
        theta[0] += self.centre @ theta[1:]
        return theta - theta[:, :1] * ~self.free[:, :1]

    def margins(self, theta):
        """Each row's logit for its own class, less that for each class."""
        z = self.A @ theta
        return z[self.own][:, None] - z

    def log_probabilities(self, theta):
        against = -self.margins(theta)
        return against - np.logaddexp.reduce(against, axis=1, keepdims=True)

    def value(self, theta):
        value = -self.weights @ self.log_probabilities(theta)[self.own]
        if self.firth:
            R, scale = self._factor(np.exp(self.log_probabilities(theta)), self.free)[1:]
            value -= np.log(abs(R.diagonal()) * scale).sum()
        return value + (self.l1 * abs(theta) + self.l2 * theta**2 / 2).sum()

    def _residuals(self, p):
        rivals = p * ~self.own
        return self.weights[:, None] * (rivals - self.own * rivals.sum(axis=1, keepdims=True))

    def _per_parameter(self, per_class):
        return self.A[:, :, None] * per_class[:, None, :]

    def _factor(self, p, active):
        """M, with MᵀM the Hessian in units of `scale`; its triangle R; and `scale`."""
        unit, parts = np.eye(p.shape[1]), []
        for a, b in combinations(range(p.shape[1]), 2):
            root = np.sqrt(self.weights * p[:, a] * p[:, b])
            parts.append(self._per_parameter(np.outer(root, unit[a] - unit[b]))[:, active])
        M = np.vstack([*parts, np.diag(self.l2[active] ** 0.5)])
        scale = np.sqrt((M**2).sum(axis=0)) + 1e-200
        # The damping gives a flat direction of the lasso a long step, which ends at a zero.
        M = np.vstack([M / scale, 1e-13 * np.eye(len(scale))]).astype(float)
        return M, np.linalg.qr(M, "r"), scale

    def minimise(self, theta):
        """Newton's method on the non-zero entries, which any that break the KKT conditions join.
        Returns the lowest point, and whether it is the optimum."""
        signs = np.sign(theta)
        for _ in range(MOST_STEPS):
            p = np.exp(self.log_probabilities(theta))
            active = self.free & ((signs != 0) | (self.l1 == 0))
            M, R, scale = self._factor(p, active)
            residuals = self._residuals(p)
            if self.firth:
                hat = (_solve(R, M[: len(p)].T, "T") ** 2).sum(axis=0)
                residuals += hat[:, None] * (p - 0.5)
            gradient = self.A.T @ residuals + self.l2 * theta + self.l1 * signs
            step = np.zeros_like(theta)
            step[active] = -_solve(R, _solve(R, gradient[active] / scale, "T")) / scale
            crossing = (self.l1 > 0) & (signs * (theta + step) < 0)
            still = abs(self.margins(step)) < 1e-5 * (1 + abs(self.margins(theta)) / 100)
            if still.all() and not crossing.any():
                excess = np.where(self.free & ~active, abs(gradient) / self.l1, 0)
                if excess.max() < 1 + 1e-7:
                    return min(theta + step, theta, key=self.value), True
                signs.flat[excess.argmax()] = -np.sign(gradient.flat[excess.argmax()])
                continue
            lower = self._descend(theta, step, np.where(crossing, -theta / step, np.inf))
            if lower is None:
                break
            theta, signs = lower, np.sign(lower)
        return theta, False

    def _descend(self, theta, step, zero_at):
        value = self.value(theta)
        rounding = (1e-9 if self.firth else 1e-14) * (1 + abs(value))
        for length in min(zero_at.min(), 1) * 0.5 ** np.arange(60):
            trial = np.where(zero_at <= length, 0, theta + length * step)
            if self.value(trial) <= value + rounding:
                return trial
        return None

    def errors(self, theta, sandwich):
        """The standard errors of the free entries, in the columns' own origin."""
        p = np.exp(self.log_probabilities(theta))
        _, R, scale = self._factor(p, self.free)
        root = _solve(R, np.eye(len(R))) / scale[:, None]
        if sandwich:
            root = root @ (self._per_parameter(self._residuals(p))[:, self.free] @ root).T
        root = root.reshape(len(theta), -1, root.shape[1])
        root[0] -= np.tensordot(self.centre, root[1:], 1)
        return np.sqrt((root**2).sum(axis=2)).ravel().astype(float)

    def is_separated(self):
        """Whether a linear program finds a direction that raises some margins and lowers none."""
        if self.penalised:
            return False
        unit = np.eye(self.own.shape[1])
        rows = np.vstack([self._per_parameter(self.own - rival)[:, self.free] for rival in unit])
        rows = rows[rows.any(axis=1)].astype(float)
        rows /= [np.median(abs(column[column != 0])) for column in rows.T]
        rows /= abs(rows).max(axis=1, keepdims=True)
        for basis in (np.eye(rows.shape[1]), np.linalg.inv(np.linalg.qr(rows, "r"))):
            A = rows @ basis
            found = linprog(-A.sum(axis=0), -A, np.zeros(len(A)), bounds=(-1, 1))
            # The program's own tolerance would forgive a row with a huge cell.
            if found.success:
                moves, sizes = A @ found.x, abs(A) @ (abs(found.x) + 1e-4)
                if moves.max() > 1e-6 and (moves >= -1e-10 * sizes).all():
                    return True
        return False


def _solve(R, b, trans="N"):
    return solve_triangular(R, np.asarray(b, float), trans, check_finite=False)

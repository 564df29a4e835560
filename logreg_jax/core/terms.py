"""Each row's loss and its derivatives with respect to its logits, computed when first asked for.

These are the only copies of those formulas. JAX gets them as the rules of `losses`.
"""

import numpy as np

from logreg_jax.runtime.engines import AnyArray, lazy, namespace


class Logistic:
    """Accurate at zero and in both tails: no probability comes from the other by subtraction."""

    def __init__(self, z: AnyArray, y: AnyArray) -> None:
        self.xp, self.z, self.y = namespace(z), z, y

    @lazy
    def _odds_against(self) -> AnyArray:
        return self.xp.exp(-abs(self.z))

    @lazy
    def _greater(self) -> AnyArray:
        return 1 / (1 + self._odds_against)

    @lazy
    def _lesser(self) -> AnyArray:
        return self._odds_against * self._greater

    @lazy
    def _miss(self) -> AnyArray:
        """The likelier label less the true one."""
        return ~self.xp.signbit(self.z) - self.y

    @lazy
    def loss(self) -> AnyArray:
        return _log1p_unit(self._odds_against) + self._miss * self.z

    @lazy
    def slope(self) -> AnyArray:
        return self._miss - self.xp.copysign(self._lesser, self.z)

    @lazy
    def variance(self) -> AnyArray:
        return self._lesser * self._greater

    @lazy
    def curvature(self) -> AnyArray:
        """Far on the wrong side the variance underflows, and no solver would fetch the row."""
        return self.variance + float(np.finfo(self.z.dtype).tiny) ** 0.5 * abs(self._miss)

    @lazy
    def variance_rate(self) -> AnyArray:
        """The derivative of the variance's logarithm."""
        return -self.xp.tanh(self.z / 2)

    def times(self, change: AnyArray) -> AnyArray:
        """How the slope moves with a `change` of the logits."""
        return self.curvature * change


def _log1p_unit(x: AnyArray) -> AnyArray:
    """log(1 + x) for 0 ≤ x ≤ 1. XLA's float64 one does not vectorise; this artanh series does."""
    if namespace(x) is np or x.dtype != np.float64:
        return namespace(x).log1p(x)
    s = x / (2 + x)
    square, series = s * s, 0.0
    for power in range(31, 0, -2):
        series = series * square + 2 / power
    return s * series


class Softmax:
    """Classes lie along the last axis. Labels are class indices, or rows of probabilities."""

    def __init__(self, z: AnyArray, y: AnyArray = None) -> None:
        self.xp, self.z, self.y = namespace(z), z, y
        self._shifted = z - z.max(axis=-1, keepdims=True)
        self._odds = self.xp.exp(self._shifted)

    @lazy
    def probability(self) -> AnyArray:
        return self._odds * (1 / _total(self._odds))

    @lazy
    def log_probability(self) -> AnyArray:
        """The likeliest class's odds of 1 stay out of the sum, which keeps its small loss."""
        top = self._shifted == 0
        ties = _total(top).astype(self.z.dtype) - 1
        return self._shifted - self.xp.log1p(_total(self._odds * ~top) + ties)

    @lazy
    def _shares(self) -> AnyArray:
        if self.y.ndim == self.z.ndim:
            return self.y
        classes = np.arange(self.z.shape[-1], dtype=np.int32).reshape(*[1] * self.y.ndim, -1)
        if self.xp is np:  # laid out like the logits
            return np.equal(self.y[..., None], classes, out=np.empty_like(self.z, bool))
        return self.y[..., None] == classes

    @lazy
    def loss(self) -> AnyArray:
        return -(self._shares * self.log_probability).sum(axis=-1)

    @lazy
    def slope(self) -> AnyArray:
        if self.y.ndim == self.z.ndim:
            # The slopes sum to zero, which gives a likely class's without a cancellation.
            likely = self.probability > 0.5
            others = (self.probability - self.y) * ~likely
            return others - likely * _total(others)
        rivals = self.probability * ~self._shares
        return rivals - self._shares * _total(rivals)

    @lazy
    def curvature(self) -> AnyArray:
        """The diagonal. A likely class's complement is summed from the others."""
        p = self.probability
        return p * self.xp.where(p > 0.5, _total(p * (p <= 0.5)), 1 - p)

    def times(self, change: AnyArray) -> AnyArray:
        return self.probability * (change - _total(self.probability * change))


def _total(per_class: AnyArray) -> AnyArray:
    return per_class.sum(axis=-1, keepdims=True)

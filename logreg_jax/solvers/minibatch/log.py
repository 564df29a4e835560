"""The history of mini-batch training, in a form that a checkpoint can keep."""

from collections.abc import Mapping

import numpy as np

from logreg_jax.core.layout import History

_BY_EPOCH = History._fields[:-2]


class Log:
    def __init__(self) -> None:
        self.entries: list[History] = []  # the start, and the end of each epoch
        self.batches = [np.empty((0, 2))]  # each step's cost and gradient norm

    def history(self) -> tuple[History, ...]:
        cost, norm = np.concatenate(self.batches).T
        *earlier, last = self.entries
        return *earlier, last._replace(batch_cost=cost, batch_gradient_norm=norm)

    def arrays(self) -> dict[str, np.ndarray]:
        if not self.entries:
            return {}
        columns = zip(_BY_EPOCH, History.of(self.entries), strict=False)
        return dict(columns, batches=np.concatenate(self.batches))

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        if "batches" in arrays:
            self.entries = list(map(History, *(arrays[name] for name in _BY_EPOCH)))
            self.batches = [arrays["batches"]]

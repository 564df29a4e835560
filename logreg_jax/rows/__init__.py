"""Row sources: each knows only how to sum a statistic over its blocks of rows, or map it."""

from logreg_jax.rows.base import Rows
from logreg_jax.rows.opening import opened, rebased, uncentred, with_columns

__all__ = ["Rows", "opened", "rebased", "uncentred", "with_columns"]

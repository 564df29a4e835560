"""Every estimator on seeded hard problems, against an oracle: python -m benchmarks.stress"""

from benchmarks.stress.problems import KINDS, make_problem

__all__ = ["KINDS", "make_problem"]

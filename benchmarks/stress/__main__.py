"""Report each false status, wrong standard error and crash, with the seed that replays it."""

import argparse
import os
import traceback
from collections import Counter

from benchmarks.stress.cases import ESTIMATORS, Case
from benchmarks.stress.oracle import RIGHT, UNDECIDED


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=3000)
    parser.add_argument("--first", type=int, default=0, help="the first problem's seed")
    parser.add_argument("--only", nargs="+", choices=ESTIMATORS, default=ESTIMATORS)
    asked, counts = parser.parse_args(), Counter()
    for seed in range(asked.first, asked.first + asked.problems):
        case = Case.of(seed)
        if case.estimator not in asked.only:
            continue
        try:
            verdicts = case.verdicts()
        except Exception as error:
            if asked.problems == 1:
                raise
            verdicts = [f"crash: {traceback.format_exception_only(error)[0].strip()[:200]}"]
        counts.update(verdict.partition(":")[0] for verdict in verdicts)
        if faults := [verdict for verdict in verdicts if verdict not in (RIGHT, UNDECIDED)]:
            print(f"{case}: {faults[0]} ({len(faults)} of {len(verdicts)} fits)", flush=True)
    machine = os.environ.get("LOGREG_MACHINE", "unset")
    print(f"Fits, with LOGREG_MACHINE {machine}: {dict(counts)}")
    raise SystemExit(bool(counts.keys() - {RIGHT, UNDECIDED}))


if __name__ == "__main__":
    main()

"""Whole new processes, imports included, against a peer's: python -m benchmarks.cold [JOB...]

Data is made beforehand. Each time is the best of several runs, with an empty compilation cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import data

FORMULAS = [
    "y ~ a",
    "y ~ a + b",
    "y ~ a + b + g",
    "y ~ a * b + g",
    "y ~ a * g + c",
    "y ~ a + b + c + d + h",
    "y ~ a + I(a**2) + g + h",
    "y ~ g * h",
    "y ~ (a + b + c + d)**2",
    "y ~ a * h + b * g",
    "y ~ a + b + c + d + g * h",
    "y ~ (a + b + c) * g + d * h",
]
OUR_CLASS = "from logreg_jax.sklearn import LogisticRegression\n"
THEIR_CLASS = "from sklearn.linear_model import LogisticRegression\n"
ARRAYS = "import numpy as np\nX, y = np.load('X.npy'), np.load('y.npy')\n"
RFE = (
    "from sklearn.feature_selection import RFE\n"
    "RFE(LogisticRegression(), n_features_to_select=5).fit(X, y)"
)
TEXT = """
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
texts, y = open('texts.txt').read().splitlines(), np.load('y.npy')
cross_val_score(make_pipeline(TfidfVectorizer(), LogisticRegression()), texts, y, cv=5)
"""


def script(text):
    return [sys.executable, "-c", text]


def write_table(rng):
    numbers, n = rng.normal(size=(2400, 4)).round(4), 2400
    groups = zip(rng.choice(["low", "mid", "high"], n), rng.choice(list("pqrs"), n), strict=True)
    y = 1 * (numbers @ [1, -0.5, 0.3, 0] + rng.logistic(size=n) > 0)
    rows = (",".join(map(str, [*x, *g, v])) for x, g, v in zip(numbers, groups, y, strict=True))
    Path("table.csv").write_text("\n".join(["a,b,c,d,g,h,y", *rows]) + "\n")


def statsmodels_script(formulas):
    return script(
        "import pandas as pd, statsmodels.formula.api as smf\ntable = pd.read_csv('table.csv')\n"
        f"for formula in {formulas}: print(smf.logit(formula, table).fit(disp=0).summary())"
    )


def formulas(rng):
    write_table(rng)
    ours = f"import logreg_jax as lr\nfor f in {FORMULAS}: print(lr.fit('table.csv', f).summary())"
    return script(ours), statsmodels_script(FORMULAS)


def frame_formulas(rng):
    write_table(rng)
    ours = (
        "import pandas as pd, logreg_jax as lr\ntable = pd.read_csv('table.csv')\n"
        f"for formula in {FORMULAS}: print(lr.fit(table, formula).summary())"
    )
    return script(ours), statsmodels_script(FORMULAS)


def command(rng):
    write_table(rng)
    ours = [sys.executable, "-m", "logreg_jax", "fit", "table.csv", FORMULAS[5]]
    return ours, statsmodels_script(FORMULAS[5:6])


def save(X, y):
    np.save("X.npy", X)
    np.save("y.npy", y)


def one_fit(n, d):
    def job(rng):
        save(*data.dense(n, d, 0.3))
        ours = "import logreg_jax as lr\nlr.fit(X, y, l2=1)"
        return script(ARRAYS + ours), script(
            ARRAYS + THEIR_CLASS + "LogisticRegression().fit(X, y)"
        )

    return job


def elimination(rng):
    save(*data.dense(3000, 60, 0.3))
    return script(ARRAYS + OUR_CLASS + RFE), script(ARRAYS + THEIR_CLASS + RFE)


def pipeline(rng):
    words = np.minimum(rng.zipf(1.2, (4000, 60)), rng.integers(1, 20_000, (4000, 60)))
    Path("texts.txt").write_text("\n".join(" ".join(f"w{w}" for w in text) for text in words))
    np.save("y.npy", rng.normal(size=20_000)[words].sum(axis=1) + rng.logistic(size=4000) > 0)
    return script(OUR_CLASS + TEXT), script(THEIR_CLASS + TEXT)


def complete_separation(rng):
    X = rng.normal(size=(10_000, 200))
    save(X, X[:, :3].sum(axis=1) > 0)
    return script(
        ARRAYS + "import logreg_jax as lr\nassert lr.fit(X, y).status == 'separated'"
    ), None


def tiny_wide_lasso(rng):
    X = rng.normal(size=(1000, 5000))
    y = X[:, :3].sum(axis=1) / 2 + rng.logistic(size=1000) > 0
    save(X + 0.7 * rng.normal(size=(1000, 1)), y)
    ours = "import logreg_jax as lr\nassert lr.fit(X, y, l1=1e-5).status == 'converged'"
    return script(ARRAYS + ours), None


JOBS = {
    "formulas": ("Twelve formulas on a CSV of 2,400 rows; statsmodels", formulas),
    "frame": ("The same on a pandas frame; statsmodels", frame_formulas),
    "command": ("logreg fit of that CSV; pandas and statsmodels", command),
    "small": ("One fit of 7k×30; scikit-learn", one_fit(7000, 30)),
    "medium": ("One fit of 120k×70; scikit-learn", one_fit(120_000, 70)),
    "large": ("One fit of 900k×90; scikit-learn", one_fit(900_000, 90)),
    "rfe": ("RFE on 3,000×60; scikit-learn's class", elimination),
    "text": ("Cross-validated TF-IDF pipeline; scikit-learn's class", pipeline),
    "separation": ("Complete separation of 10,000×200", complete_separation),
    "lasso": ("One lasso of 1,000×5,000 at l1=1e-5", tiny_wide_lasso),
}


def seconds(arguments):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        started = time.perf_counter()
        subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL, env=environment)
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for title, job in (JOBS[name] for name in arguments.jobs or JOBS):
            ours, theirs = (
                run and min(seconds(run) for _ in range(arguments.repeats))
                for run in job(np.random.default_rng(0))
            )
            against = f" against {theirs:.2f} s: {theirs / ours:.1f}x" if theirs else ""
            print(f"{title}: {ours:.2f} s{against}", flush=True)


if __name__ == "__main__":
    main()

"""Whole processes: start-up, files, and data larger than memory. python -m benchmarks.processes

`memory` writes 9 GB of temporary files, and reads Linux's /proc for anonymous memory.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks import data

LOGREG = [str(Path(sys.executable).with_name("logreg"))]
FORMULA = "default ~ balance + income_k + student"
DEFAULT_SCRIPT = f"""
import pandas as pd, statsmodels.formula.api as smf
table = pd.read_csv({str(data.DEFAULT_CSV)!r})
table["default"] = 1 * (table.default == "Yes")
print(smf.logit({FORMULA!r}, table).fit(disp=0).summary())
"""
LARGE_SCRIPT = """
import sys, pandas as pd, statsmodels.api as sm
table = pd.read_csv(sys.argv[1])
y, X = table.pop("y"), sm.add_constant(table)
result = sm.Logit(y, X).fit(disp=0)
print(result.summary())
p = result.predict(X)
pd.DataFrame({"probability": p, "class": 1 * (p >= 0.5)}).to_csv(sys.argv[2], index=False)
"""
MANY_SHAPES = """
import numpy as np, logreg_jax as lr
from benchmarks.race import memory_mb
rng = np.random.default_rng(0)
for d in range(1, 241):
    n = rng.integers(100, 500)
    lr.fit(rng.normal(size=(n, d)), rng.random(n) < 0.5, l2=1, engine="jax")
    if d % 48 == 0:
        print(f"after {d} widths: {memory_mb('RssAnon'):.0f} MB", flush=True)
"""


def run(*command):
    """Seconds, and the peak of anonymous memory in MB."""
    started, peak = time.perf_counter(), 0.0
    process = subprocess.Popen([str(part) for part in command], stdout=subprocess.DEVNULL)
    status = Path(f"/proc/{process.pid}/status")
    while process.poll() is None:
        lines = status.read_text().splitlines() if status.exists() else []
        peak = max(
            [peak, *(int(line.split()[1]) / 1024 for line in lines if line.startswith("RssAnon"))]
        )
        time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - started, peak


def best(*command, repeats=4):
    return min(run(*command) for _ in range(repeats))


def as_table(X, y):
    return pa.table({f"x{j}": column for j, column in enumerate(X.T)} | {"y": y.astype(np.int8)})


def commands(folder):
    print(f"logreg --help: {best(*LOGREG, '--help')[0]:.2f} s")
    fit = [*LOGREG, "fit", data.DEFAULT_CSV, FORMULA]
    cold, warm = run("env", f"XDG_CACHE_HOME={folder}", *fit)[0], best(*fit)[0]
    script = best(sys.executable, "-c", DEFAULT_SCRIPT)[0]
    print(
        f"Default fit: {warm:.2f} s ({cold:.2f} s with an empty cache); pandas + statsmodels "
        f"{script:.2f} s"
    )
    X, y = data.dense(10**6, 20)
    table = as_table(X.round(6), y)
    file = folder / "large.csv"
    model = folder / "model.json"
    out = folder / "out.csv"
    pyarrow.csv.write_csv(table, file)
    fitting = best(*LOGREG, "fit", file, "y", "--out", model, repeats=3)
    predicting = best(*LOGREG, "predict", model, file, "--out", out, repeats=3)
    script = best(sys.executable, "-c", LARGE_SCRIPT, file, out, repeats=2)[0]
    print(
        f"1M×20 CSV: fit {fitting[0]:.2f} s + predict {predicting[0]:.2f} s; script "
        f"{script:.2f} s: {script / (fitting[0] + predicting[0]):.1f}x"
    )
    pyarrow.csv.write_csv(pa.concat_tables([table] * 5), file)
    print(
        f"predict: {predicting[1]:.0f} MB for 1M rows, "
        f"{run(*LOGREG, 'predict', model, file, '--out', out)[1]:.0f} MB for 5M"
    )


def memory(folder):
    X, y = data.dense(100_000, 50)
    for copies in (10, 100):
        stored = np.lib.format.open_memmap(
            folder / "X.npy", "w+", X.dtype, (copies * len(X), X.shape[1])
        )
        with pyarrow.parquet.ParquetWriter(
            folder / "data.parquet", as_table(X, y).schema, use_dictionary=False
        ) as writer:
            for copy in range(copies):
                stored[copy * len(X) : (copy + 1) * len(X)] = X
                writer.write_table(as_table(X, y))
        stored.flush()
        np.save(folder / "y.npy", np.tile(y.astype(np.int8), copies))
        for name, outcome in [("X.npy", folder / "y.npy"), ("data.parquet", "y")]:
            seconds, peak = best(*LOGREG, "fit", folder / name, outcome, repeats=2)
            print(
                f"{name}, {stored.nbytes / 1e9:.1f} GB: {seconds:.1f} s, {peak:.0f} MB of "
                "anonymous memory",
                flush=True,
            )


def growth(folder):
    subprocess.run([sys.executable, "-c", MANY_SHAPES], check=True)


def main():
    parts = {part.__name__: part for part in (commands, memory, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    for name in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()

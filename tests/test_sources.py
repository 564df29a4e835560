"""Every container of the same rows gives the same columns."""

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

import logreg_jax as lr
from logreg_jax.data.dataset import read_dataset
from logreg_jax.data.spec import DataSpec
from tests.support import close, python
from tests.test_formulas import design

RNG = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(size=60).round(3),
        "site": np.repeat(["a b", "east/west", "north"], 20),
        "year": np.tile(np.repeat([2019, 2020], 10), 3),
        "y": RNG.integers(2, size=60),
    }
)


def same(data, table=TABLE, formula="y ~ x + site + year"):
    pd.testing.assert_frame_equal(design(formula, data), design(formula, table))


def containers(table, folder):
    halves = [table[:25], table[25:]]
    for number, half in enumerate(halves):
        half.to_parquet(folder / f"{number}.parquet", index=False)
    return [table, pa.table(table), pl.from_pandas(table), folder, iter(halves)]


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "*/*", "site=*"])
def test_partitions_are_all_read_and_become_columns(pattern, tmp_path):
    folder = tmp_path / "run=1"
    TABLE.to_parquet(folder, partition_cols=["site", "year"])
    (folder / "_SUCCESS").touch()
    same(folder / pattern, formula="y")


def test_subfolders_of_text_files_with_a_null_partition(tmp_path):
    years = {"2019": TABLE[:10], "2020": TABLE[10:20], "__HIVE_DEFAULT_PARTITION__": TABLE[20:]}
    for name, rows in years.items():
        (folder := tmp_path / "deep" / f"year={name}").mkdir(parents=True)
        rows.drop(columns="year").to_csv(folder / "part.csv", index=False)
    same(tmp_path, TABLE[:20], "y ~ year + x")


def test_reading_spares_the_slow_imports(tmp_path):
    TABLE.to_parquet(parts := tmp_path / "parts", partition_cols=["site", "year"])
    TABLE.assign(x=TABLE.x.mask(TABLE.x > 1)).to_csv(text := tmp_path / "t.csv", na_rep="NA")
    python(
        "import sys; from logreg_jax.data.dataset import read_dataset\n"
        "read_dataset({'x': [1, 2.5], 'y': [0, 1]}, 'y'); assert 'pyarrow' not in sys.modules\n"
        f"read_dataset({str(text)!r}, 'y'); read_dataset({TABLE.to_dict('list')}, 'y')\n"
        "assert not {'pyarrow.compute', 'numpy.ma', 'scipy'} & set(sys.modules)\n"
        f"read_dataset({str(parts)!r}, 'y'); assert 'pandas' not in sys.modules"
    )


def test_truth_values_are_alike_in_every_container(tmp_path):
    table = TABLE.assign(high=TABLE.x > 0, y=TABLE.y > 0)
    for data in [*containers(table, tmp_path), table.to_dict("list")]:
        dataset = read_dataset(data, "y ~ high + I(high * x)")
        assert (dataset.names[0], dataset.classes) == ("high[T.true]", (False, True))
        close(np.c_[dataset.X, dataset.y], np.c_[table.high, table.x.clip(0), table.y])


def test_float32_keeps_its_precision_in_every_container(tmp_path):
    table = TABLE.assign(dose=np.float32([-99.9] * 30 + [0.1, 0.2, 0.3] * 10))
    spec = DataSpec(options=lr.ReadOptions(missing="-99.9"))
    for data in containers(table, tmp_path):
        dataset = read_dataset(data, "y ~ x + x:dose + I(dose > 0.1) + I(0.2 == dose)", spec)
        assert dataset.table.columns["dose"].dtype == np.float32
        assert dataset.X[:, 1:3].tolist() == [[0, 0], [1, 1], [1, 0]] * 10
        assert dataset.design.roundings(dataset.table).tolist() == [2.0**-52, *[2.0**-23] * 3]
    for data in containers(table, tmp_path):
        assert list(design("y ~ C(dose)", data)) == [f"C(dose)[T.{v}]" for v in (0.1, 0.2, 0.3)]


@pytest.mark.parametrize("kinds", [("f4", "f8", "f4"), ("f4", "f4", "i8"), ("f8", "f4", "f4")])
def test_batches_of_mixed_widths_lose_no_digits(kinds):
    parts = [(TABLE.x.to_numpy() * 1e9).astype(kind) for kind in kinds]
    X = design("y ~ x", [{"x": part, "y": TABLE.y} for part in parts])
    assert X.x.tolist() == np.concatenate(parts).tolist()


def test_a_producer_may_reuse_its_buffers():
    def batches():
        buffer = np.empty(20)
        for start in (0, 20, 40):
            buffer[:] = TABLE.x[start : start + 20]
            yield {"x": buffer, "y": TABLE.y[start : start + 20]}

    same(batches(), formula="y ~ x")


@pytest.mark.parametrize("small", [0, 25])
@pytest.mark.parametrize("gaps", [0, 1])
def test_long_ids_stay_apart(small, gaps, tmp_path):
    ids = [7] * small + [2**60 + row % 9 for row in range(60 - small - gaps)]
    table = TABLE.assign(id=pd.array(ids + [None] * gaps, "Int64"))
    for data in containers(table, tmp_path):
        clusters = read_dataset(data, "y ~ x", DataSpec(cluster="id")).given["cluster"]
        assert [clusters.levels[code] for code in clusters.codes] == ids


def test_a_stored_index_is_a_predictor_only_if_named(tmp_path):
    for table in (
        TABLE.iloc[RNG.permutation(60)],
        TABLE.set_index(pd.Index(TABLE.x**2, name="id")),
    ):
        table.to_parquet(tmp_path / "t.parquet")
        for data in (tmp_path / "t.parquet", pa.Table.from_pandas(table)):
            same(data, table, "y ~ .")
    close(design("y ~ id", tmp_path / "t.parquet").id, TABLE.x**2)


def test_categories_stay_categories(tmp_path):
    table = TABLE.astype(
        {"year": "category", "site": pd.CategoricalDtype(["north", "a b", "east/west"])}
    )
    table.to_parquet(tmp_path / "t.parquet")
    names = ["year[T.2020]", "site[T.a b]", "site[T.east/west]"]
    assert list(design("y ~ year + site", table)) == names
    for data in (tmp_path / "t.parquet", pa.table(table)):
        same(data, table)
    same(pa.table(table).replace_schema_metadata(), table, "y ~ year")
    table.to_parquet(tmp_path / "parts", partition_cols=["year"])
    assert list(design("y ~ year", tmp_path / "parts")) == ["year[T.2020]"]


def test_only_a_frame_says_which_of_its_cells_are_missing(tmp_path):
    table = TABLE.assign(gene=["null", "n/a", "wild", None] * 15)
    for data in containers(table, tmp_path):
        dataset = read_dataset(data, "y ~ gene")
        assert dataset.X.tolist() == [[1, 0], [0, 0], [0, 1]] * 15
        assert "'null' (15 rows) was kept" in dataset.table.notes[0]
    assert len(design("y ~ C(g)", {"g": ["a", 1, np.nan, pd.NA] * 15, "y": TABLE.y})) == 30


def test_unusual_frames():
    for name in ("collect", "column_names", "schema"):
        same(TABLE.assign(**{name: 1}))
    same(pl.from_pandas(TABLE).cast({"year": pl.Int128}).lazy())
    huge = {"n": pl.Series([10**30, 10**30 + 1] * 30, dtype=pl.Int128), "y": TABLE.y}
    close(design("y ~ n", huge).n, [1e30] * 60)
    assert list(design("y ~ C(n)", huge)) == [f"C(n)[T.{10**30 + 1}]"]


def test_intervals_predict_in_every_form():
    table = TABLE.assign(band=pd.cut(TABLE.x, [-9, 0, 9]))
    model, shares = lr.fit(table, "y ~ band"), table.groupby("band", observed=True).y.mean()
    close(model.predict_proba({"band": table.band.cat.categories}), shares)
    close(model.predict_proba({"band": pd.Interval(0, 9)}), shares.to_numpy()[1:])


def test_a_damaged_parquet_page(tmp_path):
    pyarrow.parquet.write_table(pa.table(TABLE), path := tmp_path / "t.parquet")
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 60 + content[64:])
    with pytest.raises(lr.InputError, match=r"t\.parquet is damaged"):
        design("y", path)


@pytest.fixture
def sheet(tmp_path):
    """A title, a header of two lines, and the table from row 3 on."""
    sheet = openpyxl.Workbook().active
    for row in (["Survey\nof 2020"], [*TABLE, "a\nnote"], *TABLE.to_numpy().tolist()):
        sheet.append(row)
    sheet.merge_cells("A1:D1")
    return sheet


def saved(sheet, folder):
    sheet.parent.save(folder / "t.xlsx")
    return folder / "t.xlsx"


def test_a_hidden_sheet_is_passed_over_and_a_cover_is_named(sheet, tmp_path):
    cover = sheet.parent.create_sheet("Cover", 0)
    cover.append(["About this survey"])
    with pytest.raises(lr.InputError, match="'Cover' was read; --sheet picks another: 'Sheet'"):
        same(saved(sheet, tmp_path))
    cover.sheet_state, sheet.parent.active = "hidden", 1
    same(saved(sheet, tmp_path))


def test_merged_cells(sheet, tmp_path):
    for first in (3, 23, 43):
        sheet.merge_cells(f"B{first}:B{first + 19}")
    same(saved(sheet, tmp_path))
    sheet.merge_cells("C9:D9")
    with pytest.raises(lr.InputError, match="D9 is merged"):
        same(saved(sheet, tmp_path))


def test_cells_that_a_spreadsheet_did_not_calculate(sheet, tmp_path):
    sheet["E5"], sheet["B62"] = "=A5*2", "#SPILL!"
    same(saved(sheet, tmp_path), TABLE[:-1])
    sheet["A7"] = "=A6*2"
    with pytest.raises(lr.InputError, match="A7 holds a formula with no stored value"):
        same(saved(sheet, tmp_path))
    sheet["A7"] = "oops"
    with pytest.raises(lr.InputError, match=r"\(line 7\): 'oops'"):
        same(saved(sheet, tmp_path))

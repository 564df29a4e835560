"""Files as people save them give the clean file's result, or a message with the cause."""

import gzip
import re
import zipfile

import pandas as pd
import pytest

import logreg_jax as lr
from logreg_jax.data.dataset import read_dataset
from logreg_jax.data.files import csv_file
from tests.support import close, simulate

X, Y = simulate(120, 1)
TABLE = pd.DataFrame(
    {
        "Größe cm": X[:, 0].round(2) + 5,
        "group": ["north", "south", "west"] * 40,
        "y": ["yes" if y else "no" for y in Y],
    }
)
CLEAN = TABLE.to_csv(index=False)
LINES = CLEAN.splitlines()
FORMULA = "y ~ Größe cm + group"


def fit(path, content, formula="y", **options):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return lr.fit(path, formula, options=lr.ReadOptions(**options))


def with_line(number, line):
    return "\n".join([*LINES[: number - 1], line, *LINES[number - 1 :]])


VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing column": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "quoted": TABLE.to_csv(index=False, quoting=1),
    "title": "Survey of 2020\n\n" + CLEAN,
    "padded title": "Survey of 2020,,\n,,\n" + CLEAN,
    "index column": TABLE.to_csv(),
    "upper-case header": LINES[0].replace("group,y", "GROUP,Y") + "\n" + "\n".join(LINES[1:]),
    "mixed-case values": CLEAN.replace("yes", "Yes ", 3).replace("south", "SOUTH", 2),
    **{
        f"missing as {word}": with_line(5, f"{word},north,no")
        for word in ("NA", "n/a", "#N/A", "#REF!", "NULL", "?", "-", "None")
    },
    "missing outcome": with_line(5, "1,north,NA"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_clean_files_result(variant, tmp_path):
    model = fit(tmp_path / "data.csv", VARIANTS[variant])
    close(model.coef, lr.fit(TABLE, "y").coef, 1e-12)
    dropped = variant.startswith("missing")
    assert (model.n_used, model.n_dropped, model.positive) == (120, dropped, "yes")


def test_other_containers(tmp_path):
    TABLE.to_excel(tmp_path / "data.xlsx", index=False, startrow=2)
    TABLE.astype({"group": "category"}).to_parquet(tmp_path / "data.parquet")
    (tmp_path / "data.tsv.gz").write_bytes(gzip.compress(VARIANTS["tabs"].encode()))
    for path in tmp_path.iterdir():
        close(lr.fit(path, "y ~ größe CM + group").coef, lr.fit(TABLE, "y").coef, 1e-12)


THOUSANDS = TABLE.assign(**{"Größe cm": [f"{value * 1000:,.0f}" for value in TABLE["Größe cm"]]})


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN + "600,Total,\n", "line 122: the row with 'Total'", {"skip_footer": 1}),
        (CLEAN + "Source: a survey\n", "line 122: 1 fields instead of 3", {"skip_footer": 1}),
        (with_line(7, "oops,north,no"), "row 6 (line 7): 'oops' is not a n", {"missing": "oops"}),
        (THOUSANDS.to_csv(index=False), "--thousands", {"thousands": ","}),
        (THOUSANDS.to_csv(index=False, sep=";").replace(",", "."), "--thou", {"thousands": "."}),
    ],
    ids=["cp1252", "utf-16", "totals", "footnote", "stray cell", "thousands", "dots"],
)
def test_a_message_names_the_flag_that_settles_it(content, message, remedy, tmp_path):
    with pytest.raises(lr.InputError, match=re.escape(message)):
        fit(tmp_path / "data.csv", content)
    close(fit(tmp_path / "data.csv", content, **remedy).loglik, lr.fit(TABLE, "y").loglik)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.assign(id=[f"p{i}" for i in range(120)]).to_csv(index=False), "looks like an id"),
        (TABLE.assign(day=["01/02/2024", "03/02/2024"] * 60).to_csv(index=False), "is a date"),
        (TABLE.assign(gene=["Aa", "AA"] * 60).to_csv(index=False), "differ only in letter case"),
        (TABLE.assign(note="").to_csv(index=False), "'note' is missing in 120 of 120"),
        (CLEAN + "600,All,\nSource: a survey,,\n", "--skip-footer 2"),
        (CLEAN + f"{TABLE['Größe cm'].sum():.2f},,\n", "sums the others"),
        (CLEAN.replace("Größe cm", "group"), "2 columns are named 'group'"),
        (with_line(9, "1,north,no,extra"), "line 9: 4 fields"),
        (with_line(9, "inf,north,no"), "is inf in row 8"),
        (with_line(90, '1,north,"no'), "line 90: a quotation mark is not closed"),
        (TABLE.assign(note="NA").to_csv(index=False), "no value but 'NA'"),
        (TABLE.assign(lab=["<5"] * 100 + [*range(5, 25)]).to_csv(index=False), "'<5' is not a n"),
        (CLEAN.replace("yes", "None", 9), "3 classes"),
        (LINES[0], "no rows"),
        ("", "is empty"),
    ],
    ids=lambda value: value[:12],
)
def test_refusals(content, message, tmp_path):
    with pytest.raises(lr.InputError, match=message):
        fit(tmp_path / "data.csv", content)


def test_a_stray_cell_is_found_in_a_late_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 1)
    with pytest.raises(lr.InputError, match=r"row 2521 \(line 2522\): '12kg'"):
        fit(tmp_path / "data.csv", CLEAN + "\n".join(LINES[1:] * 20) + "\n12kg,north,no\n")


@pytest.mark.parametrize("word", ["None", "NA"])
def test_a_level_that_looks_like_missing_is_kept_and_noted(word, tmp_path):
    model = fit(tmp_path / "data.csv", CLEAN.replace("west", word))
    assert (model.n_dropped, len(model.coef)) == (0, 3)
    assert f"'{word}' (40 rows) was kept" in model.summary()
    assert fit(tmp_path / "data.csv", CLEAN.replace("west", word), missing=(word,)).n_dropped == 40


@pytest.mark.parametrize(("name", "value"), [("group", "west"), ("y", "no"), ("Größe cm", 5)])
def test_a_first_batch_of_none_alone_does_not_settle_a_column(name, value, tmp_path, monkeypatch):
    table = pd.concat([TABLE] * 30)
    chosen = table[name] < 5 if value == 5 else table[name] == value
    table[name] = table[name].astype(object).mask(chosen, "None")
    content = table.sort_values(name, key=lambda cells: cells != "None").to_csv(index=False)
    whole = fit(tmp_path / "data.csv", content)
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 1)
    batched = fit(tmp_path / "data.csv", content)
    assert batched.n_dropped == whole.n_dropped == (value == 5) * content.count("None")
    close(batched.coef, whole.coef)


def test_a_cell_may_span_lines(tmp_path):
    content = TABLE.assign(address="1 High St\nLeeds, West Yorkshire, UK, LS1").to_csv(index=False)
    assert fit(tmp_path / "data.csv", content, "y ~ group").n_used == 120


def test_a_model_remembers_its_thousands(tmp_path):
    model = fit(tmp_path / "a.csv", THOUSANDS.to_csv(sep=";").replace(",", "."), thousands=".")
    model.save(tmp_path / "model.json")
    (tmp_path / "new.csv").write_text("Größe cm;group\n6.000;west\n", encoding="utf-8")
    expected = model.predict_proba({"Größe cm": [6000], "group": ["west"]})
    close(lr.load(tmp_path / "model.json").predict_proba(tmp_path / "new.csv"), expected)


def test_na_beside_two_outcomes_is_missing_in_a_comparison_and_in_scores(tmp_path):
    model = fit(tmp_path / "data.csv", VARIANTS["missing outcome"], 'I(y == "yes") ~ . - y')
    close(model.coef, lr.fit(TABLE, "y").coef)
    scores = lr.evaluate(lr.fit(TABLE, "y"), TABLE[:4].assign(y=["no", "NA", "no", "no"]))
    assert (scores.n_used, scores.n_dropped) == (3, 1)


@pytest.mark.parametrize(
    ("known", "new"), [("250.1", "250.10"), (f"{10**17 + 1}", f"{10**17 + 5}")]
)
def test_codes_that_are_equal_as_floats_are_different_levels(known, new):
    model = lr.fit(TABLE.assign(code=[known, "7"] * 60), "y ~ C(code)")
    close(model.predict_proba({"code": ["7.0"]}), model.predict_proba({"code": [7]}))
    with pytest.raises(lr.InputError, match="not trained on"):
        model.predict({"code": [new]})


def test_parquet_keeps_the_order_of_categories(tmp_path):
    table = TABLE.astype({"group": pd.CategoricalDtype(["west", "north", "south"])})
    table.to_parquet(tmp_path / "data.parquet", row_group_size=7)
    assert lr.fit(tmp_path / "data.parquet", "y").names == lr.fit(table, "y").names


def test_workbooks_with_a_stale_size_or_damage(tmp_path):
    def edited(old, new):
        TABLE.to_excel(tmp_path / "a.xlsx", index=False)
        with (
            zipfile.ZipFile(tmp_path / "a.xlsx") as a,
            zipfile.ZipFile(tmp_path / "b.xlsx", "w") as b,
        ):
            assert any(old in a.read(name) for name in a.namelist())
            for name in a.namelist():
                b.writestr(name, a.read(name).replace(old, new))
        return tmp_path / "b.xlsx"

    close(lr.fit(edited(b"A1:C121", b"A1:B50"), "y").coef, lr.fit(TABLE, "y").coef)
    with pytest.raises(lr.InputError, match="damaged"):
        lr.fit(edited(b"</sheetData>", b"<"), "y")


def test_a_numeric_code_for_missing_matches_by_value(tmp_path):
    coded = pd.concat([TABLE, TABLE[:1].assign(**{"Größe cm": -999.0})])
    options = lr.ReadOptions(missing=[-999])
    coded.to_csv(tmp_path / "data.csv", index=False)
    for data in (coded, tmp_path / "data.csv"):
        model = lr.fit(data, "y", options=options)
        close(model.coef, lr.fit(TABLE, "y").coef)
        assert model.predict(data)[-1] is None


def test_number_formats_leave_real_numbers_alone(tmp_path):
    TABLE.to_excel(tmp_path / "data.xlsx", index=False)
    model = lr.fit(tmp_path / "data.xlsx", "y", options=lr.ReadOptions(thousands="."))
    close(model.coef, lr.fit(TABLE, "y").coef)
    with pytest.raises(lr.InputError, match="is not a number"):
        fit(tmp_path / "data.csv", CLEAN, thousands=".")


def test_a_blank_line_in_a_file_of_one_column_is_a_row(tmp_path):
    (tmp_path / "new.csv").write_text("Größe cm\n1\n\n9\n\n", encoding="utf-8")
    labels = lr.fit(TABLE, "y ~ Größe cm").predict(tmp_path / "new.csv")
    assert [label is None for label in labels] == [False, True, False]


def test_pandas_pitfalls():
    with pytest.raises(lr.InputError, match="index in another order"):
        lr.fit(TABLE[["Größe cm"]], TABLE.y.sort_values())
    with pytest.raises(lr.InputError, match="duration"):
        lr.fit(TABLE.assign(wait=pd.to_timedelta(Y, "D")), "y")
    model = lr.fit(TABLE.astype({"Größe cm": "Sparse[float]"}).replace("yes", "Yes"), "y")
    assert model.positive == "Yes"
    close(model.predict_proba(TABLE.iloc[3]), lr.fit(TABLE, "y").predict_proba(TABLE)[3:4])


def read(path, content, formula=FORMULA):
    path.write_text(content, encoding="utf-8")
    return read_dataset(path, formula)


@pytest.mark.parametrize("marks", [",.", ".,", "'.", " ,", "\u202f,"])
@pytest.mark.parametrize("delimiter", ";\t")
def test_thousands_that_can_be_read_only_one_way(marks, delimiter, tmp_path):
    amounts = [65332.79, 1234, -1234567.5, 12.25] * 30
    written = [f"{v:,}".translate(str.maketrans(",.", marks)) for v in amounts]
    content = TABLE.assign(amount=written)[["amount", "y"]].to_csv(sep=delimiter, index=False)
    dataset = read(tmp_path / "data.csv", content, "y")
    assert dataset.X[:, 0].tolist() == amounts
    assert (dataset.recipe.thousands == ".") == (marks == ".,")


def test_a_level_with_stray_punctuation_is_noted(tmp_path):
    notes = read(tmp_path / "data.csv", CLEAN.replace("west", "west.", 1)).table.notes
    assert "'west.' (1 rows) was kept apart from 'west' (39 rows)" in notes[0]


def test_statas_missing_values(tmp_path):
    dataset = read(tmp_path / "data.csv", CLEAN + "5,.a,no\n.b,west,no\n")
    close(dataset.X, read_dataset(TABLE, "y").X)
    assert dataset.table.notes == ["group: '.a' was taken as missing."]
    suffixes = CLEAN.replace("north", ".c").replace("south", ".cpp")
    assert read(tmp_path / "data.csv", suffixes).table.n == 120


def test_qualtrics_rows_under_the_header(tmp_path):
    ids = ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in range(3))
    content = with_line(2, f'"How tall\nare you?",Where?,Again?\n{ids}')
    close(read(tmp_path / "data.csv", content).X, read_dataset(TABLE, "y").X)


def test_leading_zeros_mark_codes_in_any_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 1)
    content = "zip,y\n" + "10001,0\n" * 3000 + "00501,1\n02134,0\n"
    dataset = read(tmp_path / "data.csv", content, "y")
    assert dataset.design.names == ("zip[T.02134]", "zip[T.10001]")
    assert "leading zeros" in dataset.table.notes[0]
    assert read(tmp_path / "data.csv", content, "y ~ I(zip)").X[-2:, 0].tolist() == [501, 2134]
    assert read(tmp_path / "data.csv", content + "0.5,1\n", "y").X.shape[1] == 1


@pytest.mark.parametrize("row", [0, 3, 2000])
@pytest.mark.parametrize("cell", ["w" * 300_000, "a, b\n" * 60_000], ids=["wide", "tall"])
def test_a_cell_may_be_longer_than_a_block(row, cell, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", 1)
    table = pd.concat([TABLE] * 20, ignore_index=True).assign(note="")
    table.loc[row, "note"] = cell
    close(read(tmp_path / "data.csv", table.to_csv(index=False)).X, read_dataset(table, FORMULA).X)


def test_a_row_past_the_limit_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_file, "LONGEST_ROW", 1 << 14)
    with pytest.raises(lr.InputError, match="line 122: a row from here on is longer"):
        read(tmp_path / "data.csv", CLEAN + f"1,{'w' * 100_000},no\n" + CLEAN)


@pytest.mark.parametrize("fault", ["oops,west,no", "1,west,no,extra", "600,Total,"])
def test_messages_give_the_line_that_an_editor_shows(fault, tmp_path):
    content = with_line(40, "  ").replace("south", '"far\nsouth"', 7) + f"\n{fault}"
    with pytest.raises(lr.InputError, match=rf"line {len(content.splitlines())}\b"):
        read(tmp_path / "data.csv", content)

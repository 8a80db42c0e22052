"""Files as spreadsheets, R, pandas and MATLAB save them give a clean file's data, or an error."""

import re

import numpy as np
import pandas as pd
import polars
import pytest
import scipy.sparse
from numpy.testing import assert_equal
from scipy.io import savemat

from fasthsic.compat import HSICLasso

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(rng.normal(size=(20, 4)).round(4), columns=["a", "class", "é b", "c"])
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
LINES = CLEAN.splitlines()
IDS = [f"s{k}" for k in range(20)]


@pytest.fixture
def load(tmp_path):
    def load(text, name="data.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        model = HSICLasso()
        model.input(tmp_path / name, **options)
        return model

    return load


def assert_clean(model):
    assert model.featname == ["a", "é b", "c"]
    assert_equal(model.X_in, FRAME[model.featname].to_numpy().T)
    assert_equal(model.Y_in, FRAME[["class"]].to_numpy().T)


def with_first(name, values):
    return pd.concat([pd.Series(values, name=name), FRAME], axis=1).to_csv(index=False)


def with_cell(column, cell, row=4):
    frame = FRAME.astype(object)
    frame.loc[row, column] = cell
    return frame.to_csv(index=False)


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": FRAME.to_csv(index=False, quoting=1),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "a title": "sep=;\nExpression, by class\n\n" + CLEAN.replace(",", ";"),
    "empty columns": "\n".join(f",{line},," for line in LINES),
    "rows end in a comma": "\n".join([LINES[0], *(f"{line}," for line in LINES[1:])]),
    "pandas' index": FRAME.to_csv(),
    "pandas' index, saved again": with_first("Unnamed: 0", range(20)),
    "write.csv": FRAME.set_axis(IDS).to_csv(quoting=2),
    "write.csv2": FRAME.to_csv(sep=";", decimal=",", quoting=0),
    "write.table": FRAME.to_csv(sep="\t", index_label=False),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "named row names": with_first("sample", IDS),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_data(load, form):
    assert_clean(load(SAME[form]))


@pytest.mark.parametrize("name", ["DATA.CSV", "data.tsv"])
def test_suffixes(load, name):
    assert_clean(load(SAME["tabs"], name))


def test_a_header_longer_than_the_csv_modules_cell_limit(load):
    names = [f"probe_{k:08}" for k in range(10_000)]
    text = "\n".join("\t".join(row) for row in [["class", *names], *[["1"] * 10_001] * 3])
    assert load(text, "wide.tsv").featname == names


@pytest.mark.parametrize("numbers", [range(20), range(1, 60, 3), rng.permutation(20)])
def test_row_numbers_are_never_a_feature_unasked(load, numbers):
    text = with_first("id", numbers)
    with pytest.raises(ValueError, match="'id' seems to number the rows"):
        load(text)
    assert_clean(load(text, row_names="id"))
    assert_equal(load(text, row_names=False).X_in[0], np.array(numbers))


REFUSED = {
    r"'' in line 6, column 'c', is a missing": with_cell("c", ""),
    r"'NA' in line 2, column 'a', is a missing": with_cell("a", "NA", 0),
    r"'NA' in line 6, column 'class', is a missing": with_cell("class", "NA"),
    r"'inf' in line 6, column 'a', is not a finite": with_cell("a", "inf"),
    r"'<0.1' in line 2, column 'a', is not a finite": with_cell("a", "<0.1", 0),
    r"'Total' in line 21, column 'class'": with_cell("class", "Total", 19),
    r"'1,234.5' in line 6": with_cell("a", "1,234.5"),
    r"'4 384,5' in line 2, .* no thousands separator": "class;a\n1;4 384,5\n0;1 000 000\n",
    r"'1,25' in line 6, beside": with_cell("a", "1,25"),
    r"'1,234' in line 3 could mark decimals or thousands": "class;a\n1;999\n0;1,234\n1;5\n",
    r"'1.577' in line 3, beside whole numbers, could": "class;a\n1;987\n0;1.577\n1;5\n",
    r"'2.340' in line 2, beside whole numbers, could": "class\ta\n1\t2.340\n0\t987\n",
    r"'n/a' in line 3, column 'class', is a missing": "class,a\n1,1\nn/a,5\n",
    r"'1_1' in line 6, column 'a', is not a finite": with_cell("a", "1_1"),
    r"line 22, saw 9": CLEAN + "1,2,3,4,5,6,7,8,9\n",
    r"line 2 has more cells": "class,a\n1,2,3,4,5,6\n",
    r"a quote is left open": CLEAN + '1,"2,3,4\n',
    r"'' in line 22, column 'é b', is a missing": CLEAN + "1,2\n",
    r"line 22 has 5 cells": CLEAN + "1,2,3,4,5\n",
    r"line 2 has one cell more than the header": "class,a\n1,0,5\n1,0,7\n0,1,5\n",
    r"column 3 has values but no name": CLEAN.replace("é b", ""),
    r"column 'n' seems to number": FRAME.assign(n=range(1, 21)).to_csv(index=False),
    r"no column is named 'class'.*'Class'.*output_list": CLEAN.replace("class", "Class"),
    r"2 columns are named 'class'": CLEAN.replace("a,", "class,", 1),
    r"'Ill.' in line 4 is also spelt 'ill'": "class,a\nill,1\nwell,5\nIll.,2\n",
    r"no rows below the header": LINES[0],
    r"no features": "class\n1\n2\n",
    r"the header starts \[\]": "",
}


@pytest.mark.parametrize("message", REFUSED)
def test_errors_name_the_cause(load, message):
    with pytest.raises(ValueError, match=message):
        load(REFUSED[message])


@pytest.mark.parametrize("mark", ["?", ".", "null", "None", "#NA", "-nan", "1.#IND"])
def test_a_mark_for_a_missing_class_is_no_class(load, mark):
    with pytest.raises(
        ValueError, match=f"'{re.escape(mark)}' in line 3, column 'class', is a miss"
    ):
        load(f"class,a\nill,1\n{mark} ,5\nwell,2\n")


@pytest.mark.parametrize(("place", "line"), [(0, 2), (20, 22)])
@pytest.mark.parametrize("classes", [FRAME["class"], np.where(FRAME["a"] > 0, "ill", "well")])
def test_a_row_of_totals_is_no_sample(load, classes, place, line):
    frame = FRAME.assign(**{"class": classes}).set_axis(IDS)
    totals = frame.sum(numeric_only=True).to_frame("Summe").T
    totals["class"] = totals.get("class", "all")
    text = pd.concat([frame[:place], totals, frame[place:]]).to_csv(float_format="%.3f")
    with pytest.raises(ValueError, match=f"line {line} could be a sample or a row of totals"):
        load(text)


def test_rows_that_only_look_like_totals(load):
    twins = pd.DataFrame(np.outer(np.arange(10) % 9 == 0, [1, 2, 3, 4]))  # and zeros between
    assert load(twins.set_axis(FRAME.columns, axis=1).to_csv(index=False)).X_in.shape == (3, 10)
    assert load(with_cell("a", FRAME["a"][:19].sum(), 19)).X_in.shape == (3, 20)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_refused(load, encoding):
    with pytest.raises(ValueError, match="not UTF-8"):
        load(CLEAN, encoding=encoding)


def test_text_labels_logicals_and_text_features(load):
    frame = FRAME.assign(c=FRAME["c"] > 0, **{"class": np.where(FRAME["a"] > 0, "no", "ill ")})
    model = load(frame.to_csv(index=False))
    assert_equal(model.X_in[2], 1.0 * frame["c"].to_numpy())
    assert set(model.Y_in[0]) == {"no", "ill"}
    assert model.classification(1) and model.get_features() == ["a"]
    model = load(frame.round().assign(c=frame["class"].str.upper()).to_csv(index=False))
    with pytest.raises(ValueError, match=r"column 'c' .* holds text .* discrete_x=True"):
        model.classification(1)
    assert model.classification(1, discrete_x=True) and model.get_features() == ["c"]


@pytest.mark.parametrize("whole_rows", [0, 4, 5, 9])
@pytest.mark.parametrize("mark", ".,")
def test_a_decimal_mark_is_found_however_late_it_comes(load, whole_rows, mark):
    start = "class;a\n" + "1;987\n" * whole_rows + f"0;1{mark}577\n1;2{mark}5\n"
    assert_equal(load(start).X_in[0, -2:], [1.577, 2.5])
    with pytest.raises(ValueError, match="could mark decimals or thousands"):
        load(start + f"0;3{'.,'.replace(mark, '')}125\n")


def test_numbers_that_only_look_doubtful(load):
    assert_equal(load("class;a\n1;1.577\n0;2.340\n").X_in, [[1.577, 2.34]])
    assert_equal(load("class;a;b\n1;1.577;0.5\n0;987;2\n").X_in[0], [1.577, 987])
    assert_equal(load("class\ta\n1\t1.577\n0\t987\n0\t2.5\n").X_in, [[1.577, 987, 2.5]])
    assert_equal(load("class,a\n1,1.577\n0,987\n").X_in, [[1.577, 987]])


@pytest.mark.parametrize("classes", [("1_1", "11"), (2**60, 2**60 + 1), (2**70, 2**70 + 1)])
@pytest.mark.parametrize("end", ["\n", "\n\n"])
def test_classes_that_a_float_would_merge_stay_apart(load, classes, end):
    rows = [f"{classes[k % 2]},{a},{k % 2 + a / 9}" for k, a in enumerate(FRAME["a"])]
    model = load(end.join(["class,noise,marker", *rows]))
    assert model.classification(1) and model.get_features() == ["marker"]


def test_several_outputs_come_in_the_order_asked_for(load):
    model = load(CLEAN, output_list=["c", "a"])
    assert_equal(model.Y_in, FRAME[["c", "a"]].to_numpy().T)
    assert model.featname == ["class", "é b"]


X, Y = FRAME.to_numpy()[:, 1:], FRAME.to_numpy()[:, :1]


@pytest.mark.parametrize(
    "contents",
    [
        {"X": X.T, "Y": Y.T},
        {"x_in": X, "y_in": Y},
        {"x": X.T, "y": Y},
        {"X_in": X, "Y_in": Y.T},
        {"X": scipy.sparse.csc_array(X.T), "Y": Y.T},
    ],
)
def test_matlab_files_either_way_up(contents, tmp_path):
    savemat(tmp_path / "data.mat", contents)
    model = HSICLasso()
    model.input(str(tmp_path / "data.mat"))
    assert_equal((scipy.sparse.csr_array(model.X_in).toarray(), model.Y_in), (X.T, Y.T))
    assert model.regression(1) and model.featname == ["1", "2", "3"]


def test_other_files(load, tmp_path):
    savemat(tmp_path / "data.mat", {"data": X})
    with pytest.raises(KeyError, match="holds data; it needs one of the pairs X and Y"):
        HSICLasso().input(tmp_path / "data.mat")
    with pytest.raises(TypeError, match=r"must be a \.csv"):
        load(CLEAN, "data.xlsx")


def test_frames_keep_their_names_and_must_agree_on_the_order_of_rows():
    model, X, y = HSICLasso(), FRAME.drop(columns="class"), FRAME["class"]
    for library in (pd, polars):
        model.input(library.DataFrame(X.to_dict("list")), y)
        assert_clean(model)
    assert model.input(X["a"], y) and model.featname == ["1"]
    with pytest.raises(ValueError, match="different orders in X and y"):
        model.input(X, y.sort_values())
    with pytest.raises(ValueError, match="different orders in X and covars"):
        model.input(X, y) and model.regression(1, covars=X["a"].sort_values())

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dasksub import InputError

X = np.random.default_rng(0).normal(0, 2000, (60, 3)).round(2)
Y = ["Bégonia", "Iris setosa", "Rosa"] * 20
FRAME = pd.DataFrame({"ID": np.arange(60) * 7, "a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "kind": Y})
CLEAN = FRAME.to_csv(index=False)
LINES = CLEAN.splitlines(keepends=True)


@pytest.fixture
def read(tmp_path, convert):
    def run(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(options.get("encoding", "utf-8")))
        return convert(path, **options)

    return run


def numbers(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in np.asarray(rows, object))


AS_SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "no last newline": CLEAN.rstrip(),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "spaces": FRAME.to_csv(index=False, sep=" "),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "thousands": FRAME.to_csv(index=False, float_format="{:,.2f}".format),
    "minus signs": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "padding": FRAME.to_csv(index=False, quoting=2).replace(",", ", "),
    "title": "Plants of 2024\nBy site,,,,\n\n" + CLEAN,
    "units": "".join([LINES[0], ",cm,cm,g,\n", *LINES[1:]]),
    "empty rows": "".join([*LINES[:9], "\n,,,,\n  \n", *LINES[9:], ",,,,\n"]),
    "only separators": CLEAN + ",,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "comment and repeated header": "".join([*LINES[:55], "# more\n", LINES[0], *LINES[55:]]),
    "decomposed accents": CLEAN.replace("é", "e\u0301", 3),
    "line breaks in a cell": FRAME.assign(note=[f"a\nb{i}" for i in range(60)]).to_csv(index=False),
    "line breaks first": FRAME.assign(note=[f"a\nb{i}" for i in range(60)])[
        ["note", *FRAME]
    ].to_csv(index=False),
    "dates": FRAME.assign(date=["2020-01-31", "2020-02-01"] * 30).to_csv(index=False),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, small_batches, form):
    found = read(AS_SAVED[form])
    assert_array_equal(found["X"], X)
    assert found["y"].tolist() == Y
    assert found["id"].tolist() == FRAME["ID"].tolist()
    assert found["feature_name"].tolist() == ["a", "b", "c"]


def test_floats_come_back_to_the_last_bit(tmp_path, convert):
    values = np.random.default_rng(1).standard_normal((40, 4)) * [1e-300, 1, 1e300, 1e-3]
    np.savetxt(
        tmp_path / "x.txt.gz", np.column_stack([values, np.arange(40) % 2]), header="a b c d y"
    )
    assert gzip.decompress((tmp_path / "x.txt.gz").read_bytes()).startswith(b"# a b")
    found = convert(tmp_path / "x.txt.gz")
    assert_array_equal(found["X"], values)
    assert found["y"].tolist() == [0, 1] * 20


@pytest.mark.parametrize("index", [True, False])
def test_the_numbers_that_pandas_adds_are_not_data(read, index):
    assert_array_equal(read(pd.DataFrame(X).to_csv(index=index))["X"], X)


def test_wavelengths_are_a_header_but_a_first_row_like_the_rest_is_not(read):
    spectra = np.tile(X, 4)
    assert_array_equal(read(numbers([np.geomspace(400, 900, 12), *spectra]))["X"], spectra)
    counting = np.arange(12).reshape(4, 3)
    assert_array_equal(read(numbers(counting))["X"], counting)


def test_row_names_from_r_are_ids(read):
    found = read(
        "a b c\n" + "".join(f'"r{at}"  {numbers([row], "  ")}' for at, row in enumerate(X))
    )
    assert_array_equal(found["X"], X)
    assert found["id"][3] == "r3"


@pytest.mark.parametrize("last", [True, False])
def test_classes_and_a_counter_are_found_without_a_header(read, last):
    classes, serials = np.arange(60) % 3, np.arange(1, 61)
    text = numbers(np.column_stack([serials, X, classes] if last else [serials, classes, X]))
    found = read(text)
    assert_array_equal(found["X"], X)
    assert_array_equal(found["y"], classes)
    assert "--labels none" in found["understood"]["guessed"]
    assert read(text, labels="none", ids="none")["X"].shape == (60, 5)


def test_a_column_that_may_be_either_is_asked_about(read):
    counts = np.random.default_rng(0).integers(0, 4, (60, 5))
    with pytest.raises(InputError, match=r"column 4 or column 0 may hold .*--labels 4.*none"):
        read(numbers(counts))
    assert_array_equal(read(numbers(counts), labels=-1)["y"], counts[:, 4])
    with pytest.raises(InputError, match="column 'rooms' may hold the labels"):
        read(FRAME[["a", "b"]].assign(rooms=counts[:, 0]).to_csv(index=False))


def test_a_table_sorted_by_class_does_not_hide_its_labels(read, small_batches):
    with pytest.raises(InputError, match="column 3 may hold the labels"):
        read(numbers(np.column_stack([np.tile(X, (3, 1)), np.arange(180) // 90])))


def test_a_coordinate_called_y_is_a_feature_and_a_measured_target_is_not(read):
    assert read("x,y,z\n" + numbers(X))["X"].shape == (60, 3)
    with pytest.raises(InputError, match="--ignore target"):
        read("a,b,target\n" + numbers(X))
    assert_array_equal(read("a,b,Target\n" + numbers(X), ignore="target")["X"], X[:, :2])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2,oops,4,Rosa\n", "line 58 has 'oops' in column 'b'"),
        ("1,2,3\n", r"line 58 has 3 value\(s\), but most have 5"),
        ("1,2,5 kg,4,Rosa\n", "line 58 has '5 kg'"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_left(read, small_batches, tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        read("".join([*LINES[:57], line, *LINES[57:]]))
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no samples"),
        (LINES[0], "no rows of numbers"),
        (CLEAN + "Total,1,2,3,\n", "last rows include 'Total'"),
        ("a;b\n1,234;5\n2,500;6\n", "thousands separator.*--decimal"),
        ("1.5,2\n" + numbers(X), "line 1 has 2 values.*--skip-rows 1"),
        (CLEAN.replace("Rosa", '"Rosa', 1), "quotation mark .* never closed"),
        (CLEAN.replace("Rosa", '"Rosa', 2), "quotation mark in line 4 runs on"),
        ("2,4,6\n" + numbers(X.astype(int)), "header or a sample"),
        ("a,b\n" + "".join(f"{v},{v}%\n" for v in X[:, 0]), "line 2 has .*%"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_gaps_are_kept_and_reported(read):
    found = read("a,b,class\n1.5,,p\n2.5,?,\n3.5,4.5,p\n,5.5,q\n")
    assert_array_equal(found["X"], [[1.5, np.nan], [2.5, np.nan], [3.5, 4.5], [np.nan, 5.5]])
    assert found["y"].tolist() == ["p", "", "p", "q"]
    assert found["understood"]["missing"].startswith("3 value")
    assert "--missing" in found["understood"]["missing"]


def test_values_late_in_an_empty_column_are_not_lost(read, small_batches):
    with pytest.raises(InputError, match=r"line 62 has '7' .* starts empty"):
        read(CLEAN.replace("\n", ",\n") + "1,2,3,4,Rosa,7\n")


def test_another_encoding_is_named(read, tmp_path, convert):
    assert read(CLEAN, encoding="cp1252")["y"].tolist() == Y
    with pytest.raises(InputError, match="--encoding"):
        convert(tmp_path / "table.csv")


def test_samples_may_be_columns_with_labels_in_another_file(read, tmp_path):
    (tmp_path / "y.txt").write_text("class\n2\n1\n2\n")
    found = read("p,q,r\n" + numbers(X), sample_axis=1, labels=tmp_path / "y.txt")
    assert_array_equal(found["X"], X.T)
    assert (found["y"].tolist(), found["id"].tolist()) == ([2, 1, 2], ["p", "q", "r"])
    with pytest.raises(InputError, match="60 samples, but 3 labels"):
        read(numbers(X), labels=tmp_path / "y.txt")


@pytest.mark.parametrize(
    "titles",
    [np.arange(4000, 3976, -2), [450, 550, 650, 700, 842], np.arange(400, 424, 2)],
    ids=["falling", "uneven", "rising"],
)
@pytest.mark.parametrize("index", [True, False])
def test_wavelengths_in_any_order_are_a_header(read, titles, index):
    spectra = np.sort(np.random.default_rng(0).random((40, len(titles))).round(4))
    text = pd.DataFrame(spectra, columns=titles).to_csv(index=index)
    assert_array_equal(read(text)["X"], spectra)


def test_a_first_sample_that_happens_to_be_whole_and_ordered_is_kept(read):
    rows = np.vstack([[5, 3, 2], np.random.default_rng(0).uniform(1, 6, (30, 3)).round(1)])
    assert_array_equal(read(numbers(rows))["X"], rows)


@pytest.mark.parametrize("header", [True, False])
def test_a_column_of_many_people_is_asked_about(read, header):
    table = pd.DataFrame(np.tile(X, (5, 1))).add_prefix("f").assign(person=np.arange(300) // 2)
    with pytest.raises(InputError, match="may hold the labels"):
        read(table.to_csv(index=False, header=header))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("PATIENTID", np.arange(60) // 2),
        ("id", np.arange(60) + 0.5),
        ("Unnamed: 0.1", np.arange(60)[::-1]),
        ("day", ["2020-01-31", "2020-02-01"] * 30),
        ("Datum", ["31.01.2020", "01.02.2020"] * 30),
    ],
)
def test_ids_and_dates_are_neither_features_nor_labels(read, name, values):
    found = read(FRAME[["a", "b", "c"]].assign(**{name: values}).to_csv(index=False))
    assert_array_equal(found["X"], X)
    assert "y" not in found


def test_serial_numbers_stay_features_and_are_pointed_out(read):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (300, 6))
    text = numbers(np.column_stack([rng.permutation(100_000)[:300], pixels]))
    found = read(text)
    assert (found["X"].shape[1], "column 0" in found["understood"]["check"]) == (7, True)
    assert_array_equal(read(text, ids=0)["X"], pixels)
    assert_array_equal(read(numbers(pixels))["X"], pixels)


def test_whole_numbers_that_stay_features_are_named(read):
    found = read(FRAME.assign(visit=np.arange(60) % 40).to_csv(index=False))
    assert "column 'visit'" in found["understood"]["check"]
    assert "check" not in read(CLEAN)["understood"]


@pytest.mark.parametrize(("title", "named"), [("", "6"), ("a,b,c,d,e,f,digit\n", "'digit'")])
def test_a_blank_first_pixel_does_not_hide_the_last_column(read, small_batches, title, named):
    pixels = np.random.default_rng(0).integers(0, 17, (200, 6)) * [0, 1, 1, 1, 1, 1]
    with pytest.raises(InputError, match=f"column {named} or column"):
        read(title + numbers(np.column_stack([pixels, np.arange(200) % 10])))


@pytest.mark.parametrize("ending", ["Mean,1,2,3,\nSD,1,2,3,\nMax,1,2,3,\n", ",1,2,3,\n"])
def test_a_summary_under_the_table_is_refused(read, ending):
    with pytest.raises(InputError, match="its last"):
        read(CLEAN + ending)
    assert len(read(CLEAN + "Max,1,2,3,Rosa\n")["X"]) == 61


def test_a_row_that_is_commented_out_is_left_out_and_counted(read):
    found = read("".join([*LINES[:30], f"# {LINES[30]}", *LINES[31:]]))
    assert_array_equal(found["X"], np.delete(X, 29, 0))
    assert found["understood"]["passed over"] == "1 comment(s)"
    assert len(read(CLEAN + "//server/a.png,1,2,3,Rosa\n")["X"]) == 61


@pytest.mark.parametrize("classes", [[0, 1, 2] * 20, Y])
@pytest.mark.parametrize("header", [True, False])
def test_a_table_with_labels_in_a_row_is_to_be_turned_over(read, tmp_path, classes, header):
    table = FRAME.assign(label=classes)[["label", "a", "b", "c"]].T.add_prefix("s")
    for options in [{"sample_axis": 1}, {"sample_axis": 1, "labels": "LABEL"}] + [{}] * header:
        with pytest.raises(InputError, match=r"row 'label' .* turn it over"):
            read(table.to_csv(header=header), **options)
    turned = pd.read_csv(tmp_path / "table.csv", header=None, dtype=str).T
    found = read(turned.to_csv(header=False, index=False))
    assert_array_equal(found["X"], X)
    assert found["y"].tolist() == classes


def test_the_rows_of_a_transposed_table_are_known_by_name(read):
    table = FRAME.assign(batch=[0, 1, 2] * 20)[["ID", "a", "b", "c", "batch"]].T.add_prefix("s")
    found = read(table.to_csv(), sample_axis=1, labels="batch")
    assert_array_equal(found["X"], X)
    assert (found["y"].tolist(), found["feature_name"].tolist()) == ([0, 1, 2] * 20, list("abc"))


def test_a_gap_among_signed_labels_is_not_the_negative_class(read):
    found = read("a,b,label\n1.5,2,-1\n2.5,1,\n3.5,7,1\n")
    assert found["y"].tolist() == ["-1", "", "1"]


@pytest.mark.parametrize("header", [LINES[0], ""])
def test_a_damaged_first_row_is_a_sample_like_any_other(read, header):
    with pytest.raises(InputError, match=f"line {1 + bool(header)} has 'n.d.'"):
        read("".join([header, "999,n.d.,n.d.,n.d.,Rosa\n", *LINES[1:]]))
    found = read("".join([header, ",,,,Rosa\n", *LINES[1:]]), ids=0)
    assert_array_equal(found["X"], [[np.nan] * 3, *X])


def test_failed_formulas_under_the_header_are_not_units(read):
    with pytest.raises(InputError, match="line 2 has '#DIV/0!'"):
        read("a,b,label\n#DIV/0!,#DIV/0!,1\n" + numbers(np.c_[X[:, :2], np.arange(60) % 2]))


def test_a_word_before_ordered_numbers_may_be_a_header(read):
    body = "".join(f"G{at},{numbers([row])}" for at, row in enumerate(X.astype(int)))
    assert_array_equal(read("Country,2010,2015,2018\n" + body)["X"], X.astype(int))
    with pytest.raises(InputError, match="header or a sample"):
        read("gene,0,6,48\n" + body)
    assert len(read("G99,0,6,48\n" + body)["X"]) == 61


@pytest.mark.parametrize("mark", ["<0.01", "-"])
def test_a_column_that_is_mostly_marks_is_not_the_labels(read, mark):
    table = FRAME[["a", "b", "c"]].assign(b=np.where(np.arange(60) % 3, mark, X[:, 1]))
    with pytest.raises(InputError, match=f"line 3 has '{mark}' in column 'b'"):
        read(table.to_csv(index=False))


def test_numbers_that_never_repeat_are_named_among_pixels(read):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 256, (60, 6))).add_prefix("p")
    found = read(table.assign(subject=rng.permutation(60)).to_csv(index=False))
    assert "column 'subject'" in found["understood"]["check"]


def test_a_first_column_is_no_serial_number_beside_named_ids(read):
    table = FRAME.assign(income=np.arange(60) ** 2)[["income", *FRAME]]
    assert read(table.to_csv(index=False))["feature_name"][0] == "income"


def test_a_second_column_named_for_labels_is_asked_about(read):
    text = FRAME.assign(target=[7, 5, 9] * 20).to_csv(index=False)
    with pytest.raises(InputError, match=r"--ignore target.*--keep target"):
        read(text, labels="kind")
    assert_array_equal(read(text, labels="kind", ignore="target")["X"], X)
    assert read(text, labels="kind", keep="target")["X"].shape == (60, 4)


@pytest.mark.parametrize(
    "ending",
    ["Total (n=60),1,2,3,\n", "9,1,2,3,Total\n", f"Summe,{numbers([X.sum(axis=0)])[:-1]},\n"],
)
def test_totals_are_refused_however_they_are_called(read, ending):
    with pytest.raises(InputError, match="its last row"):
        read(CLEAN + ending)


def test_y_is_the_labels_unless_it_is_beside_x(read):
    table = FRAME[["a", "b", "c"]].assign(y=np.arange(60) % 3)
    found = read(table.rename(columns={"a": "speed_x", "b": "speed_y"}).to_csv(index=False))
    assert_array_equal(found["X"], X)
    assert_array_equal(found["y"], table["y"])
    points = FRAME[["a", "b", "c"]].set_axis(["x", "y", "z"], axis=1)
    assert_array_equal(read(points.to_csv(index=False))["X"], X)
    assert_array_equal(read(points.T.add_prefix("s").to_csv(), sample_axis=1)["X"], X)


def test_only_a_whole_name_makes_numbers_ids(read):
    names = ["ID1", "ID2", "NO", "id_current", "date_gap", "sample_weight", "sample_id"]
    counts = np.random.default_rng(0).poisson(400, (60, 7))
    text = pd.DataFrame(counts, columns=names).to_csv(index=False)
    assert read(text)["feature_name"].tolist() == names[:-1]
    assert_array_equal(read(text, keep="sample_id")["X"], counts)


def test_a_row_of_fractions_is_not_the_labels(read):
    text = FRAME[["a", "b", "c"]].rename(columns={"b": "class"}).T.add_prefix("s").to_csv()
    with pytest.raises(InputError, match=r"row 'class' .*--labels none"):
        read(text, sample_axis=1)
    assert_array_equal(read(text, sample_axis=1, labels="none")["X"], X)
    assert_array_equal(read(text, sample_axis=0)["X"], X.T)


def test_an_ignored_sample_of_a_transposed_table_takes_its_label_along(read):
    table = FRAME[["a", "b", "c"]].assign(batch=[0, 1, 2] * 20).T.add_prefix("s")
    found = read(table.to_csv(), sample_axis=1, labels="batch", ignore="s3")
    assert_array_equal(found["X"], np.delete(X, 3, axis=0))
    assert found["y"].tolist() == [0, 1, 2, 1, 2] + [0, 1, 2] * 18


@pytest.mark.parametrize("units", ["", "mm,mm,kg,-\n"])
def test_a_column_may_be_called_after_one_of_its_classes(read, units):
    table = FRAME[["a", "b", "c"]].assign(spam=["spam", "ham", "-"] * 20)
    found = read("a,b,c,spam\n" + units + table.to_csv(index=False, header=False))
    assert_array_equal(found["X"], X)


@pytest.mark.parametrize(
    "words", [["CA", "NY", "SD"] * 20, ["none"] * 51 + ["1", "2", "3"] * 3], ids=["SD", "grades"]
)
def test_other_text_is_no_total_and_no_damaged_number(read, words):
    table = FRAME[["a", "b", "c"]].assign(note=words, label=np.arange(60) // 20)
    assert_array_equal(read(table.to_csv(index=False))["X"], X)


def test_a_long_file_may_end_in_a_class_called_average(read):
    table = pd.DataFrame(np.tile(X, (500, 1)), columns=["a", "b", "c"])
    text = table.assign(label=["poor"] * 29_000 + ["average"] * 1000).to_csv(index=False)
    assert read(text)["y"][-1] == "average"


def test_a_file_of_ids_and_labels_is_not_a_map(read, tmp_path):
    (tmp_path / "labels.txt").write_text(numbers([(at, at % 3) for at in range(60)]))
    with pytest.raises(InputError, match="must have one column"):
        read(numbers(X), labels=tmp_path / "labels.txt")


def test_a_mean_under_each_group_is_refused(read):
    table = FRAME.assign(ID=["Mean" if at % 20 == 19 else f"s{at}" for at in range(60)])
    with pytest.raises(InputError, match="its last rows include 'Mean'"):
        read(table.to_csv(index=False))


def test_a_column_that_only_begins_as_a_counter_is_not_dropped(read, small_batches):
    text = FRAME.rename(columns={"ID": "t"}).assign(t=np.arange(60) % 55).to_csv(index=False)
    with pytest.raises(InputError, match=r"counts the rows only at first.*--keep t"):
        read(text)
    assert read(text, keep="t")["X"].shape == (60, 4)
    assert_array_equal(read(text, ignore="t")["X"], X)


@pytest.mark.parametrize("spell", [str, str.upper])
def test_true_and_false_are_features(read, spell):
    flags = np.arange(60) % 4 == 0
    table = FRAME.assign(red=[spell(str(flag)) for flag in flags])
    assert_array_equal(read(table.to_csv(index=False))["X"], np.c_[X, flags])
    assert read(table.to_csv(index=False), labels="red")["y"][0] == spell("True")


@pytest.mark.parametrize("last", ["413", "413.0", "0413", "A13"])
def test_ids_are_numbers_only_if_they_all_are(read, small_batches, last):
    ids = [*map(str, FRAME["ID"][:-1]), last]
    found = read(FRAME.assign(ID=ids).to_csv(index=False))["id"].tolist()
    assert found == (FRAME["ID"].tolist() if last.startswith("413") else ids)


def test_a_label_typed_another_way_is_no_new_class(read):
    assert read(CLEAN.replace("Iris setosa", "Iris\xa0 setosa", 1))["y"].tolist() == Y
    with pytest.raises(InputError, match=r"'ROSA' and 'Rosa' differ.*--case-sensitive"):
        read(CLEAN.replace("Rosa", "ROSA", 1))
    assert read(CLEAN.replace("Rosa", "ROSA", 1), case_sensitive=True)["y"][2] == "ROSA"


def test_a_series_of_labels_is_matched_with_the_ids(read):
    labels = FRAME.set_index("ID")["kind"][::-1]
    assert read(CLEAN, labels=labels)["y"].tolist() == Y


def test_dates_saved_as_numbers_are_asked_about(read):
    text = FRAME.assign(date=np.arange(45000, 45060)).to_csv(index=False)
    with pytest.raises(InputError, match=r"'date' holds dates.*--ignore date.*--keep date"):
        read(text)
    assert_array_equal(read(text, ignore="date")["X"], X)
    assert read(text, keep="date")["X"].shape == (60, 4)


def test_a_header_may_repeat_a_name(read):
    found = read("mm,mm,mm,label\n" + numbers(np.c_[X, np.arange(60) % 2]))
    assert found["feature_name"].tolist() == ["mm"] * 3


def test_a_first_sample_with_a_gap_is_not_taken_for_a_header(read):
    text = ",3.5,2.5\n" + numbers(X)
    with pytest.raises(InputError, match="header or a sample"):
        read(text)
    assert_array_equal(read(text, header=False)["X"], [[np.nan, 3.5, 2.5], *X])

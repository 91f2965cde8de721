import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pointdata
from pointdata import DataError

POS = [[1.5, -2.25, 3], [500000.125, 6277500.5, 6], [7, 8, 9.5]]
CLEAN = "x,y,z,label\n1.5,-2.25,3,2\n500000.125,6277500.5,6,64\n7,8,9.5,5\n"
BODY = CLEAN.split("\n", 1)[1]
SPACED = CLEAN.replace(",", " ")


@pytest.fixture
def read(tmp_path):
    def run(text, name="a.txt", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return pointdata.read(tmp_path / name, **options)

    return run


FORMS = {
    "clean": CLEAN,
    **{f"separator {s!r}": CLEAN.replace(",", s) for s in [*";\t| ", ", ", " ; ", "   ", " \t"]},
    **{f"decimal comma {s!r}": CLEAN.replace(",", s).replace(".", ",") for s in ";\t "},
    "quoted decimal comma": "".join(
        '"' + line.replace(",", '";"').replace(".", ",").replace(";", ",") + '"\n'
        for line in CLEAN.splitlines()
    ),
    **{code: ("Höhe\n" + CLEAN).encode(code) for code in ("utf-8-sig", "utf-16", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "titles": "Survey of 3 May 2024\n\n# 1, 2, 3\n" + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN + ",,,\n",
    "cloudcompare": "//X,Y,Z,scalar_Label\n3\n" + BODY,
    "commented header": "# " + SPACED,
    "count": "3\n" + SPACED,
    "empty rows": CLEAN.replace("\n", "\n\n \n"),
    "comments between": SPACED.replace("\n", "\n# a b c\n"),
    "upper case": CLEAN.upper(),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "indented": "  " + SPACED.replace("\n", " \n  "),
    "units": "Easting (m) Northing (m) Height (m) Class\n" + BODY.replace(",", " "),
    "units row": "x,y,z,label\nm,m,m,-\n" + BODY,
    "joined files": CLEAN.replace("\n7", "\nx,y,z,label\n7"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "reordered": "label,z,y,x\n" + "\n".join(",".join(r.split(",")[::-1]) for r in BODY.split()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result_and_survives_writing(read, tmp_path, form):
    cloud = read(FORMS[form])
    pointdata.write(tmp_path / "out.txt", cloud)
    for result in (cloud, pointdata.read(tmp_path / "out.txt")):
        assert result.pos.tolist() == POS
        assert result.labels().tolist() == [2, 64, 5]
        assert len(result.fields) == 1


def test_empty_and_nan_labels_are_unlabelled_and_nan_rows_stay(read):
    cloud = read("x,y,z,class\n1,2,3,\n1,2,3,NaN\nnan,nan,nan,4\n#DIV/0!,2,3,-5\n1,2,3,0\n")
    assert cloud.labels().tolist() == [-1, -1, 4, -1, 0]
    assert np.isnan(cloud.pos[:, 0]).tolist() == [False, False, True, True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("hello\nworld\n", "no row of three"),
        ("1 2\n3 4\n", "no row of three"),
        ("5\n1 2 3\n4 5 6\n", "claims 5 points.*holds 2"),
        (SPACED + "1 2", "line 5 has 2 values, not 4"),
        ("1 2\n1 2 3\n4 5 6\n", "line 1 has 2 values"),
        ("1 2 oops\n1 2 3\n4 5 6\n", "line 1: 'oops'"),
        ("x;y;z\n1.5;2.5;3\n1,000.5;2;3\n", "line 3: '1,000.5'"),
        ("a,b,c,d\n1,2,3,4\n", "no x, y and z"),
        (",0,1,2\n0,1.5,2.5,3.5\n", "no x, y and z"),
        ("x,y,z\n1,5,2,5,3,5\n", "3 columns are named.*6 values"),
        ("x,y,z,a,a\n1,2,3,4,5\n", "two columns are called 'a'"),
    ],
)
def test_bad_text_names_the_file_and_the_cause(read, text, cause):
    with pytest.raises(DataError, match=rf"a\.txt: .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    ("name", "text", "fields"),
    [
        ("a.xyz", "1 2 3\n", []),
        ("a.xyz", "1 2 3 4\n", ["column4"]),
        ("a.xyz", "1 2 3 255 0 9\n", ["red", "green", "blue"]),
        ("a.xyz", "1 2 3 0 0.6 0.8 47.0\n", ["nx", "ny", "nz", "label"]),
        ("a.xyz", "1 2 3 4 5 6 7\n", ["column4", "column5", "column6", "column7"]),
        ("a.PTS", "1\n1 2 3 -9 5 6 7\n1\n1 2 3 9 5 6 7\n", ["intensity", "red", "green", "blue"]),
    ],
)
def test_headerless_columns_are_named_only_when_plain(read, name, text, fields):
    assert list(read(text, name).fields) == fields


def test_columns_can_be_named(read):
    cloud = read("9 1 2 3\n", columns="label,x,y,z")
    assert (cloud.pos.tolist(), cloud.labels().tolist()) == ([[1, 2, 3]], [9])


def test_text_fields_stay_as_typed_and_never_become_formulas(read, tmp_path):
    cloud = read('x,y,z,Höhe,day\n1,2,3,"oak, old",2024-01-02\n4,5,6,=1+1,2024-01-03\n', "a.csv")
    pointdata.write(tmp_path / "b.csv", cloud)
    rows = list(csv.reader((tmp_path / "b.csv").read_text("utf-8").splitlines()))
    assert [row[3:] for row in rows] == [
        ["Höhe", "day"],
        ["oak, old", "2024-01-02"],
        ["'=1+1", "2024-01-03"],
    ]
    assert pointdata.read(tmp_path / "b.csv").fields["Höhe"].tolist() == ["oak, old", "=1+1"]


def test_longitude_and_latitude_are_degrees(read):
    assert read("lat,lon,alt\n48.1,2.5,30\n").source.crs.degrees


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.floats()] * 4), min_size=1, max_size=5), st.sampled_from(",; \t"))
def test_any_double_is_read_and_written_exactly(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("text") / "a.txt"
    lines = [["x", "y", "z", "w"], *(map(repr, row) for row in rows)]
    path.write_text("\n".join(map(separator.join, lines)))
    pointdata.write(path, pointdata.read(path))
    np.testing.assert_array_equal(np.loadtxt(path, delimiter=separator, skiprows=1, ndmin=2), rows)


def test_decimal_commas_are_kept_beside_text(read, tmp_path):
    text = 'x;y;z;note\n1,5;2;3,25;"No. 1, left"\n4,5;5;6;"b"\n'
    pointdata.write(tmp_path / "b.csv", read(text, "a.csv"))
    assert (tmp_path / "b.csv").read_text(encoding="utf-8") == text


@pytest.mark.parametrize("gap", [*",;\t| ", ", "])
@pytest.mark.parametrize("ids", [("#1", "b", "%3"), ("a", "b", "//c"), ("#1", "#2", "#3")])
@pytest.mark.parametrize("header", [True, False])
def test_a_point_whose_name_looks_like_a_comment_is_kept(read, gap, ids, header):
    rows = [f"{name},{row}" for name, row in zip(ids, BODY.splitlines(), strict=True)]
    lines = ["# site 4,5,6", *["name,x,y,z,label"] * header, rows[0], "# a,b,c,d,e", *rows[1:]]
    columns = None if header else "name,x,y,z,label"
    cloud = read("\n".join(lines).replace(",", gap), columns=columns)
    assert (cloud.pos.tolist(), tuple(cloud.fields["name"])) == (POS, ids)


def test_a_damaged_point_whose_name_looks_like_a_comment_is_not_skipped(read):
    text = "name,x,y,z\na,1,2,3\n#5,{},5,6\n"
    assert np.isnan(read(text.format("")).pos[1, 0])
    with pytest.raises(DataError, match="line 3"):
        read(text.format("ca. 4"))


def test_a_point_that_is_commented_out_stays_out(read):
    assert read(CLEAN + "#4,5,6,2\n").pos.tolist() == POS


@pytest.mark.parametrize(
    "ids", [["1700000000123456790", "", "1700000000123456791"], [str(2**63 + i) for i in range(3)]]
)
def test_whole_numbers_too_long_for_a_double_keep_every_digit(read, tmp_path, ids):
    cloud = read("x,y,z,id,far\n" + "".join(f"1,2,3,{name},1e30\n" for name in ids))
    pointdata.write(tmp_path / "b.csv", cloud)
    again = pointdata.read(tmp_path / "b.csv")
    assert again.fields["id"].tolist() == ids
    assert again.fields["far"].tolist() == [1e30] * 3


@pytest.mark.parametrize(("gap", "mark"), [(",", "."), (";", ","), ("\t", "."), (" ", ",")])
def test_unchanged_cells_are_written_as_they_were_typed(read, tmp_path, gap, mark):
    empty = "NA" if gap == " " else ""
    rows = [
        ["x", "y", "z", "code", "station", "time", "note", "label"],
        ["1.50", "2", "3", "007", "1.10", "1700000000.123456789", 'a"b', "2"],
        ["4.25", "5", "6", "2E1", "1.1", empty, "-", "6"],
    ]
    rows = [[cell.replace(".", mark) for cell in row] for row in rows]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=gap).writerows(rows)
    cloud = pointdata.read(tmp_path / "a.csv")
    cloud.fields["label"][0] = 5
    pointdata.write(tmp_path / "b.csv", cloud)
    rows[1][-1] = "5"
    with (tmp_path / "b.csv").open(newline="") as file:
        assert list(csv.reader(file, delimiter=gap)) == rows


@pytest.mark.parametrize("later", [None, "x,y,z\n1,2,3\n", CLEAN.replace("64", "9"), "words"])
def test_a_source_that_has_changed_does_not_change_the_output(read, tmp_path, later):
    cloud, source = read(CLEAN), tmp_path / "a.txt"
    source.write_text(later) if later else source.unlink()
    pointdata.write(tmp_path / "b.txt", cloud)
    assert (tmp_path / "b.txt").read_text() == CLEAN


@pytest.mark.parametrize("head", ["//X,Y,Z,label\n3\n", "3\nx,y,z,label\n"])
def test_the_point_count_keeps_its_place(read, tmp_path, head):
    pointdata.write(tmp_path / "b.txt", read(head + BODY))
    assert (tmp_path / "b.txt").read_text() == head + BODY


@pytest.mark.parametrize("gap", ",;\t ")
@pytest.mark.parametrize("place", [0, 2, 3])
@pytest.mark.parametrize("notes", [("a", '"big', "b", "c"), ("a", '"', '"', "c"), (*"a", '"b')])
def test_a_stray_quote_is_refused_and_swallows_no_point(read, gap, place, notes):
    rows = [[*"xyz"], *([*"123"] for _ in notes)]
    for row, note in zip(rows, ("note", *notes), strict=True):
        row.insert(place, note)
    with pytest.raises(DataError, match="line 3 opens a quote"):
        read("\n".join(map(gap.join, rows)))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text('ab#",;\n', max_size=8), min_size=1, max_size=4), st.sampled_from(",;"))
def test_any_quoted_cell_agrees_with_the_csv_module(tmp_path_factory, cells, gap):
    path = tmp_path_factory.mktemp("text") / "a.csv"
    rows = [["x", "y", "z", "note"], *(["1", "2", "3", cell] for cell in ["word", *cells])]
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=gap).writerows(rows)
    pointdata.write(path, pointdata.read(path))
    with path.open(newline="") as file:
        assert list(csv.reader(file, delimiter=gap)) == rows


def test_cells_of_several_lines_in_a_long_file_keep_rows_and_line_numbers(read):
    text = "x,y,z,note\n" + '1,2,3,"oak\n\n# old"\n4,5,6,6" pipe\n' * 40_000
    assert read(text).fields["note"].tolist() == ["oak\n\n# old", '6" pipe'] * 40_000
    with pytest.raises(DataError, match="line 160002 has 2 values"):
        read(text + "1,2\n")


@pytest.mark.parametrize(("ids", "mark"), [(range(1, 7), ""), ((9, 4, 102, 7, 55, 3), ".5")])
def test_point_numbers_are_not_taken_for_x(read, tmp_path, ids, mark):
    text = "".join(f"{name},5000024{mark},500524{mark},100\n" for name in ids)
    with pytest.raises(DataError, match=r"point numbers.*--columns"):
        read(text)
    assert read(text, columns="id,y,x,z").fields["id"].tolist() == list(ids)
    pointdata.write(tmp_path / "b.txt", meant := read(text, columns="x,y,z,column4"))
    assert np.array_equal(pointdata.read(tmp_path / "b.txt").pos, meant.pos)


def test_a_data_frames_column_numbers_are_no_point(read, tmp_path):
    assert read("0,1,2\n4.5,5,6\n").pos.tolist() == [[4.5, 5, 6]]
    assert len(read("0,1,2\n4,5,6\n")) == len(read("x,y,z\n0,1,2\n4.5,5,6\n")) == 2
    pointdata.write(tmp_path / "b.xyz", pointdata.PointCloud(np.array([[0, 1, 2], [4.5, 5, 6]])))
    assert len(pointdata.read(tmp_path / "b.xyz")) == 2


def test_a_row_of_totals_is_no_point(read):
    with pytest.raises(DataError, match="last row, 'Total'"):
        read("id,x,y,z\n1,1,2,3\n2,1,2,3\nTotal,2,4,6\n")


SURVEY = np.random.default_rng(0).uniform([1000, 2000, 40], [1030, 2030, 60], (40, 3)).round(3)
SURVEY_ROWS = [",".join(map(str, point)) for point in SURVEY]


@pytest.mark.parametrize("name", ["Summe", "", "Total (40 points)"])
@pytest.mark.parametrize("after", ["", "Max,1030,2030,60\n"])
def test_totals_are_known_by_their_values(read, name, after):
    rows = "name,x,y,z\n" + "".join(f"p,{row}\n" for row in SURVEY_ROWS)
    with pytest.raises(DataError, match=r"row 41 of 4\d sums up"):
        read(f"{rows}{name},{','.join(map(str, SURVEY.sum(0).round()))}\n{after}")
    assert len(read(f"{rows}stray,40000,90000,2000\n")) == 41


def test_the_middle_of_a_centred_cloud_is_no_total(read):
    assert len(read("x,y,z\n" + "1,1,1\n-1,-1,-1\n" * 3 + "1,0,0\n1,0,0\n")) == 8


@pytest.mark.parametrize("first", ["0,1,2,6", "1,2,3,4"])
@pytest.mark.parametrize("columns", [None, "x,y,z,label"])
def test_some_of_a_data_frames_column_numbers_are_refused(read, tmp_path, first, columns):
    text = f"{first}\n" + "".join(f"{row},2\n" for row in SURVEY_ROWS)
    with pytest.raises(DataError, match="column numbers"):
        read(text, columns=columns)
    pointdata.write(tmp_path / "b.xyz", read("x,y,z,column4\n" + text))
    assert len(pointdata.read(tmp_path / "b.xyz")) == 41


def test_column_numbers_above_whole_coordinates_are_told_by_their_distance(read):
    with pytest.raises(DataError, match="column numbers"):
        read("0,1,2\n" + "".join(f"{x},{y},{z}\n" for x, y, z in SURVEY.astype(int)))
    assert len(read("".join(f"{n},{n + 1},{n + 2}\n" for n in range(0, 30, 3)))) == 10


def test_a_repeated_point_number_is_still_not_x(read):
    with pytest.raises(DataError, match="point numbers"):
        read("".join(f"{max(number, 1)},{row}\n" for number, row in enumerate(SURVEY_ROWS)))


@pytest.mark.parametrize("title", ["", '6" pipes\n', '"Site A\nnorth",,,,\n'])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_header_cells_may_span_lines(read, tmp_path, title, end):
    header = '"y\n(m)","x\n(m)","z\n(m)",label,"note\n(free text)"\n'
    cloud = read((title + header + "1,2,3,6,oak\n").replace("\n", end), "a.csv")
    pointdata.write(tmp_path / "b.csv", cloud)
    for found in cloud, pointdata.read(tmp_path / "b.csv"):
        assert found.pos.tolist() == [[2, 1, 3]]
        assert list(found.fields) == ["label", "note\n(free text)"]


def test_cells_keep_their_spelling_under_another_suffix(read, tmp_path):
    cloud = read("id;x;y;z;w\n1,10;1;2;3;\n007;4,5;5;6;1\n", "a.csv")
    for name, rows in (
        ("b.tsv", ["1.10\t1\t2\t3\t", "007\t4.5\t5\t6\t1"]),
        ("b.txt", ["1.10 1 2 3 nan", "007 4.5 5 6 1"]),
    ):
        pointdata.write(tmp_path / name, cloud)
        assert (tmp_path / name).read_text().splitlines()[1:] == rows


@pytest.mark.parametrize("code", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_spreadsheets_text_keeps_an_encoding_that_it_reads(read, tmp_path, code):
    text = 'x,y,z,note\n1,2,3,"Bäume"\n'
    pointdata.write(tmp_path / "b.csv", read(text.encode(code), "a.csv"))
    expected = text.encode("utf-8" if code == "utf-8" else "utf-8-sig")
    assert (tmp_path / "b.csv").read_bytes() == expected


@pytest.mark.parametrize(
    "row", ["500,524.15;5,000,024.24;100.03\n", "1.25m 2.5m 30.5m\n", "\0" * 9]
)
def test_damaged_points_are_not_passed_over_as_notes(tmp_path, row):
    (tmp_path / "a.txt").write_text(row * 30)
    (tmp_path / "b.txt").write_text("Flown on 3 May 2024\n2024-05-03 12:00:00 done\n")
    assert pointdata.list_files(tmp_path) == [tmp_path / "a.txt"]


def test_arrows_threads_hold_no_python_object_that_could_abort_an_exit(monkeypatch):
    from pointdata.formats import rows

    held, read_csv = [], rows.csv.read_csv
    monkeypatch.setattr(rows.csv, "read_csv", lambda *a: held.append(a) or read_csv(*a))
    body = bytearray(b"1 2 3\n")
    assert np.ravel(rows.read_rows(body, 3)).tolist() == [1, 2, 3]
    assert held
    body.clear()  # a BufferError while anything still refers to its bytes

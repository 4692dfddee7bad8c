"""Which images a list or a table names, and what its labels mean."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ringleader.configs.errors import DataError
from ringleader.trainer.data.files.catalogue import find_images

FILES = ["a.jpg", "b.jpg", "c.jpg"]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def names_in(found):
    return [found.name(index) for index in range(len(found))]


@pytest.fixture
def listed(tmp_path):
    touch(tmp_path, *FILES)

    def read(text, name="train.txt", **options):
        (tmp_path / name).write_text(text, "utf-8")
        return find_images(tmp_path / name, **options)

    return read


@pytest.fixture
def labelled(listed):
    def read(cells, gap=" ", **options):
        return listed(
            "".join(f"{f}{gap}{c}\n" for f, c in zip(FILES, cells, strict=True)), **options
        )

    return read


@pytest.fixture
def notes(monkeypatch):
    monkeypatch.setattr(logging.getLogger("ringleader"), "warning", (found := []).append)
    return found


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "id,kind\n0017,moss\nsub/1.2 x,fern\n"),
        ("t.csv", "image_id,width,Class\n0017.JPEG,9,moss\nSUB\\1.2 X,9,fern\n"),
        ("t.csv", "0017.JPEG,moss\nsub/1.2 x.png,fern\n"),
        ("t.txt", "0017 moss\nsub/1.2 x  fern\n"),
        ("t.txt", '"0017","moss"\n"sub/1.2 x","fern"\n'),
        ("t.txt", "File\tLabel\n0017\tmoss\nsub/1.2 x\tfern\n"),
    ],
)
def test_an_id_needs_no_extension_and_a_table_no_header_of_ours(tmp_path, listed, name, text):
    touch(tmp_path, "0017.JPEG", "0017.xml", "0017/a.jpg", "sub/1.2 x.png", "sub/1.2.png")
    found = listed(text, name)
    assert names_in(found) == ["0017.JPEG", "sub/1.2 x.png"]
    assert (found.classes, found.labels.tolist()) == (("fern", "moss"), [1, 0])


@pytest.mark.parametrize("folder", ["train", "train_images", "images", "train/n01"])
def test_the_images_may_lie_in_the_lists_namesake(tmp_path, listed, folder):
    touch(tmp_path, f"{folder}/1.png", f"{folder}/2.png", "test/1.png", "masks/2.png")
    found = listed("2\n1.png\n")
    assert (names_in(found), found.labels) == ([f"{folder}/2.png", f"{folder}/1.png"], None)


def test_columns_that_were_guessed_are_named_and_a_doubt_is_refused(listed, notes):
    assert listed("id,split\na,x\n", "t.csv").classes == ("x",)
    assert len(notes) == 1 and notes[0].endswith("the column id, and labels from split")
    with pytest.raises(DataError, match=r"no column called file; .* columns=\(\.\.\.\)"):
        listed("id,split,breed\na,x,y\n", "t.csv")


def test_ids_that_differ_in_letter_case_keep_their_own_images(tmp_path, listed):
    touch(tmp_path, "xY.png", "Xy.png")
    assert names_in(listed("xY\nXy\n")) == ["xY.png", "Xy.png"]


def test_no_other_file_stands_in_for_an_image(tmp_path, listed):
    touch(tmp_path, "a.png", "images/d.jpg", "d.jpg.png", "x/1.png", "y/1.png")
    for text, options, message in [
        ("b\na\n", {}, r":2: a may mean a\.jpg or a\.png"),
        ("b.jpg\nd.jpg\n", {}, r":2: there is no file .*/d\.jpg$"),
        ("b 1\nd 2\n", {}, ":2: there is no file .*/d, with or without an image's extension"),
        ("1 7\n", {}, ":1: there is no file .* pass their folder as root="),
        ("1 7\n", {"root": tmp_path}, r":1: 1 may mean x/1\.png or y/1\.png"),
    ]:
        with pytest.raises(DataError, match=message):
            listed(text, **options)


@pytest.mark.parametrize(
    ("gap", "cells", "expected"),
    [
        (" ", ["1 0 1", "0  0 1", "1\u00a01\u00a00"], [[1, 0, 1], [0, 0, 1], [1, 1, 0]]),
        (",", ["3,7", "10,250", "0,5"], [[3, 7], [10, 250], [0, 5]]),
        (" ", ["1,2,3", "4,5,6", "7,8,9"], [[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        (" ", ["0.5,2", "1,2", "-1.5,3"], [[0.5, 2], [1, 2], [-1.5, 3]]),
        (";", ["0,5;2", "1;2,25", "-1;3"], [[0.5, 2], [1, 2.25], [-1, 3]]),
        ("\t", ["[1. 2.]", "[3.5, 4]", "[ 5 6e1]"], [[1, 2], [3.5, 4], [5, 60.0]]),
        (";", ["0,5", "2", "1,25"], [0.5, 2, 1.25]),
        (",", ["3,,", "1,,", "2"], [3, 1, 2]),
    ],
)
def test_several_numbers_to_a_line_are_a_row(labelled, notes, gap, cells, expected):
    found = labelled(cells, gap)
    np.testing.assert_array_equal(found.labels, np.array(expected), strict=True)
    assert (found.classes, notes) == (None, [])


def test_several_columns_are_a_row_too(listed):
    text = "y,photo,x\n1,a,0.5\n0,b,2\n"
    found = listed(text, "t.csv", columns=("photo", "x", "y"))
    assert found.labels.tolist() == [[0.5, 1], [2, 0]]
    found = listed(
        "id,rust,scab\na,1.0,\nb,TRUE,1\n",
        "t.csv",
        columns=("id", "scab", "rust"),
        multi_label=True,
    )
    assert (found.classes, found.labels.tolist()) == (("scab", "rust"), [[0, 1], [1, 1]])


@pytest.mark.parametrize(
    ("gap", "cells", "message"),
    [
        (" ", ["3 7", "1", "2"], ":2: label is '1', but the first row's is '3 7'.* multi_label"),
        (" ", ["1,2,3,4,0 5,6,7,8,1", "1,2,3,4,0", "1,2,3,4,0"], ":2: .* for boxes"),
        (" ", ["1,200.5", "35,000.0", "2,000.1"], ":1: .* may be one number or several"),
        (" ", ["1 2", "1 nan", "3 4"], ":2: label is 'nan'"),
        (",", ["1,2,3", "1,,3", "1,2,3"], ":2: label is ''"),
        (",", ["1,", ",1", "1,"], ":2: the first label of b.jpg is empty"),
        (" ", ["cat 1 2 3 4", "dog 5 6 7 8", "cat 1 2 3 5"], ":1: .* mixes names and numbers"),
        (" ", ["cat", "cat dog", "dog"], ":2: the label 'cat dog' looks like several"),
        (" ", ["cat dog", "dog cat", "dog"], ":1: .* looks like several"),
        (" ", ["cat", "cat|dog", "ant|bee"], ":2: .* looks like several"),
        ("\t", ["cat\ttrain", "dog\ttest", "ant\tval"], ":1: .* looks like several"),
        (" ", ["['cat']", "['dog']", "[]"], ":1: .* looks like several"),
        (" ", ["sea lion", "sea  lion", "seal"], ":2: .* spell them alike"),
    ],
)
def test_several_labels_never_become_one_class(labelled, gap, cells, message):
    with pytest.raises(DataError, match=message):
        labelled(cells, gap)


def test_a_range_is_one_class(labelled):
    cells = ["0 - 10", "18 to 24", "25 to 34 years"]
    assert labelled(cells, " ").classes == tuple(cells)


def test_a_note_tells_if_an_unseen_character_would_number_classes_otherwise(labelled, caplog):
    assert labelled(["sea\xa0lion", "ant", "whale"]).classes == ("ant", "sea lion", "whale")
    assert "sorted as" not in caplog.text
    assert labelled(["sea\xa0lion", "ant", "seal"]).classes == ("ant", "sea lion", "seal")
    assert "is sorted as 'sea lion', which changes the classes' numbers" in caplog.text


def test_varieties_are_classes_but_unions_of_labels_are_not(tmp_path, caplog):
    def classes(labels):
        (tmp_path / "a.jpg").touch()
        (path := tmp_path / "list.txt").write_text("".join(f"a.jpg {x}\n" for x in labels))
        return find_images(path).classes

    fruits = ("Apple", "Apple Red", "Banana", "Banana Red")
    assert classes(fruits) == fruits and "is read as one class" in caplog.text
    foods = ("egg", "fig", "ham", "juice", "orange", "orange juice")
    assert classes(foods) == foods and "'orange juice' is read as one class" in caplog.text
    with pytest.raises(DataError, match="'clear road water' looks like several"):
        classes(["clear", "clear road", "clear water", "clear road water"])


def test_thousands_are_not_taken_for_two_numbers(listed):
    with pytest.raises(DataError, match="'1 200' may be one number or several"):
        listed("file;label\na;1\u202f200\nb;35 000\n", "t.csv")


@pytest.mark.parametrize(
    ("cells", "noted"),
    [
        (["golden retriever", "sea lion", "cat"], False),
        (["Audi A4 2012", "Boeing 737", "4x4"], False),
        (["hot dog", "dog", "cat"], True),
        (["tench, Tinca tinca", "goldfish, Carassius auratus", "cat"], True),
        (["(25, 32)", "(0, 2)", "(4, 6)"], True),
    ],
)
def test_a_name_of_several_words_stays_one_class(labelled, notes, cells, noted):
    for multi_label in (False, None):
        assert notes == []
        found = labelled(cells, multi_label=multi_label)
        assert found.classes == tuple(sorted(cells))
        assert [found.classes[label] for label in found.labels] == cells
    assert ["is read as one class" in note for note in notes] == [True] * noted


def test_a_comma_that_may_separate_is_noted(labelled, notes):
    assert labelled(["3,7", "1", "2,5"]).labels.tolist() == [3.7, 1, 2.5]
    assert len(notes) == 1 and ":1: '3,7' is read with a decimal comma" in notes[0]


@pytest.mark.parametrize(
    ("cells", "options", "classes"),
    [
        (["c a", "", "b c"], {}, "abc"),
        (["c c|a", "", "b; c c"], {}, ("a", "b", "c c")),
        (["['c, d', 'a']", "[]", "['b' 'c, d']"], {}, ("a", "b", "c, d")),
        (["2 0", "", "01,2"], {}, "012"),
        (["1 0 1", "0 0 0", "0 1 1"], {}, "012"),
        (["1 0 1", "0 0 0", "0 1 1"], {"classes": list("zyx")}, "zyx"),
        (["X z", "", "x y"], {"classes": list("zyx")}, "zyx"),
    ],
)
def test_multi_label_gives_a_mark_for_each_class(labelled, cells, options, classes):
    found = labelled(cells, multi_label=True, **options)
    assert (found.classes, found.labels.tolist()) == (
        tuple(classes),
        [[1, 0, 1], [0, 0, 0], [0, 1, 1]],
    )


def test_an_image_may_have_a_row_for_each_class(listed, monkeypatch):
    text = "file,label\nb,dog\na,cat\nb.jpg,cat\n"
    found = listed(text, "t.csv", multi_label=True)
    assert (names_in(found), found.labels.tolist()) == (["b.jpg", "a.jpg"], [[1, 1], [1, 0]])
    monkeypatch.setattr("ringleader.trainer.data.files.tables.classes.MAX_MARKS", 5)
    with pytest.raises(DataError, match="3 images of 2 classes are past the limit"):
        listed(text, "t.csv", multi_label=True)


@pytest.mark.parametrize(
    "pasted",
    [
        *(f"séa{space}lion" for space in ("\u00a0", "\u202f", "\u2009", "\u3000", " \u00a0")),
        *("\u200bséa lion", "séa li\u00adon", "\u202aséa lion\u202c", "séa lion\u200d"),
        "se\u0301a lion\u00a0",
    ],
)
def test_what_cannot_be_seen_in_a_label_changes_no_class(labelled, pasted):
    for other in (pasted, "séa lion"):
        found = labelled([pasted, "séal", other])
        assert (found.classes, found.labels.tolist()) == (("séa lion", "séal"), [0, 1, 0])
    assert labelled([pasted] * 3, classes=["x", "séa lion"]).labels.tolist() == [1, 1, 1]


def test_a_joiner_within_a_persian_word_is_spelling(labelled):
    word = "\u0644\u0627\u06a9\u200c\u067e\u0634\u062a"
    assert labelled([word] * 3).classes == (word,)


@pytest.mark.parametrize("twin", ["séa\u00a0lion", "se\u0301a lion", "séa lion\u200b"])
def test_folders_that_look_alike_are_not_two_classes(tmp_path, twin):
    touch(tmp_path, "séa lion/a.jpg", f"{twin}/b.jpg")
    with pytest.raises(DataError, match="look alike"):
        find_images(tmp_path)
    assert find_images(tmp_path, classes=["séa lion"]).labels.tolist() == [0, 0]


def test_a_parquet_table_may_hold_the_labels(tmp_path):
    touch(tmp_path, "1.jpg", "2.jpg", "t.parquet/_SUCCESS")
    columns = {"id": [2, 1], "label": [1.234, 2.0], "box": [[1, 2], [3, 4]], "tags": [["b c"], []]}
    pq.write_table(pa.table(columns), (path := tmp_path / "t.parquet") / "part-0.parquet")
    found = find_images(path)
    assert (names_in(found), found.labels.tolist()) == (["2.jpg", "1.jpg"], [1.234, 2])
    assert find_images(path, columns=("id", "box")).labels.tolist() == [[1, 2], [3, 4]]
    found = find_images(path, columns=("id", "tags"), multi_label=True)
    assert (found.classes, found.labels.tolist()) == (("b c",), [[1], [0]])

"""Image folders, file lists and label tables."""

import unicodedata

import numpy as np
import pytest
from PIL import Image

from ringleader.trainer import Data, UsageError
from ringleader.trainer.data.feed import Feed
from tests.fixtures.feeding import one_by_one, scored
from tests.fixtures.pictures import CLASSES, COLOURS, LABELS, assert_colours, write_pictures


@pytest.fixture
def folder(tmp_path):
    return write_pictures(tmp_path / "images")


def listed(folder, name, text, encoding="utf-8", **options):
    (folder / name).write_bytes(text.encode(encoding))
    return Data.from_images(folder / name, size=4, **options)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_folder_gives_what_a_viewer_shows_in_a_stable_order(folder, workers):
    data = Data.from_images(folder, workers=workers)
    found = one_by_one(data)
    assert_colours([item["image"] for item in found])
    assert (data.classes, [item["label"] for item in found]) == (CLASSES, LABELS)
    assert Feed(data, "test", 0, False).spec(1)["image"].shape.as_list() == [1, None, None, 3]


def test_size_keeps_the_middle(tmp_path):
    Image.fromarray(np.tile(np.repeat(np.uint8([0, 99, 0]), 20), (8, 1))).save(tmp_path / "a.png")
    found = scored(Data.from_images(tmp_path, size=(2, 3), channels=1))
    np.testing.assert_equal(found, {"image": np.full((1, 2, 3, 1), 99)})


def test_given_classes_fix_the_numbers_and_none_drop_the_labels(folder):
    data = Data.from_images(folder, size=4, classes=["ant", "dog", "zebra", "café"])
    assert scored(data)["label"].tolist() == [2, 2, 3, 3, 3, 1, 1, 1]
    assert list(scored(Data.from_images(folder, size=4, classes=()))) == ["image"]
    assert len(Data.from_images(folder / "*" / "*.png")) == 3


def test_a_list_from_another_system_finds_its_files(folder):
    names = (unicodedata.normalize("NFD", name).replace("/", "\\").upper() for name in COLOURS)
    text = "".join(f"{name}\t{label} \r\n\r\n" for name, label in zip(names, LABELS, strict=True))
    found = scored(listed(folder, "list.txt", text, "utf-16"))
    assert_colours(found["image"], (4, 4, 3))
    assert found["label"].tolist() == LABELS


@pytest.mark.parametrize(
    ("cells", "labels", "classes"),
    [
        (("b", "a"), [1, 0], ("a", "b")),
        (("é", "e\u0301"), [0, 0], ("é",)),
        (("7", "10"), [7, 10], None),
        (("0,5", "2"), [0.5, 2], None),
    ],
)
def test_a_tables_labels_are_names_or_numbers(folder, cells, labels, classes):
    text = "My pets\nBreed;Photo\n{};clear.png\n{};opaque.png\n".format(*cells)
    data = listed(folder, "a.CSV", text, root=folder / "dog", columns=("photo", "breed"))
    assert (scored(data)["label"].tolist(), data.classes) == (labels, classes)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "dog/clear.png\ndog/lost.png", r"a\.txt:2: there is no file .*dog/lost\.png"),
        ("a.txt", "dog/clear.png 1\ndog/opaque.png", r"a\.txt:2: .* has no label"),
        ("a.txt", "\n", "lists no images"),
        ("a.txt", "dog/clear.png 1\n" * 2 + "dog/clear.png n/a", r"a\.txt:3: label is 'n/a'"),
        ("a.csv", "file,label\ndog/clear.png,Cat\ndog/clear.png,cat", r":3: .*'cat' is 'Cat'"),
    ],
)
def test_a_wrong_line_is_named(folder, name, text, message):
    with pytest.raises(UsageError, match=message):
        listed(folder, name, text)


@pytest.mark.parametrize("length", [0, 60])
def test_a_damaged_image_is_named(folder, length):
    path = folder / "dog/opaque.png"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UsageError, match=r"dog/opaque\.png"):
        scored(Data.from_images(folder, size=4))


def test_folders_that_make_no_data_set_are_refused(folder):
    with pytest.raises(UsageError, match=r"16 bits\.png is in no class's folder"):
        Data.from_images(folder / "café")
    with pytest.raises(UsageError, match="'Zebra' is not one of the classes"):
        Data.from_images(folder, classes=["dog"])
    (folder / "empty").mkdir()
    with pytest.raises(UsageError, match="there are no images in"):
        Data.from_images(folder / "empty")

"""A search for a class finds one definition."""

import re
from collections import Counter

from tests.rigs.product import CHECKOUT


def test_no_two_classes_have_one_name():
    folders = ("cluster", "configs", "launcher", "trainer")
    texts = [path.read_text() for name in folders for path in (CHECKOUT / name).rglob("*.py")]
    names = Counter(name for text in texts for name in re.findall(r"(?m)^class (\w+)", text))
    assert names["Task"] == 1
    assert [name for name, count in names.items() if count > 1] == []

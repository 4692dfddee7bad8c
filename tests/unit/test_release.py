"""Every name that a release offered is still there, and means the same."""

import json

import pytest

from tests.rigs.release import RELEASES, surface


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_flags_keys_hashes_and_public_names_are_kept(release):
    pinned, now = json.loads((release / "surface.json").read_text()), surface()
    assert len(pinned) > 500
    assert {name: now.get(name, "gone") for name in pinned} == pinned

"""Plays the scripts in tests/fixtures/dropin, many in one launch, against plain Keras."""

import functools
import json
import sys
import warnings

import numpy as np

from tests.rigs.product import FIXTURES, bare_mpirun, ringleader

SCENES = FIXTURES / "dropin" / "scenes.py"


class Played:
    def __init__(self, folder, ranks, names):
        """One rank is a plain process."""
        prefix = bare_mpirun(ranks, "--mca", "pml", "ob1") if ranks > 1 else ()
        ringleader(SCENES, *names, program=sys.executable, prefix=prefix, cwd=folder).expect(0)
        self.folder = folder
        self.ranks = [json.loads((folder / f"rank-{n}.json").read_text()) for n in range(ranks)]

    def results(self, name):
        results = [rank[name]["result"] for rank in self.ranks]
        for result in results:
            assert "broke" not in result, result["broke"]
        return results

    def said(self, name):
        return [rank[name]["said"] for rank in self.ranks]

    def agreed(self, name):
        first, *others = self.results(name)
        assert all(other == first for other in others), "the ranks differ"
        return first

    def assert_as_plain_keras(self, name, tolerance=1e-5, recipe=None):
        found, expected = self.agreed(name), reference(recipe or name)
        assert found.keys() == expected.keys(), found
        for key, values in expected.items():
            pairs = (
                zip(found[key], values, strict=True) if key == "weights" else [(found[key], values)]
            )
            for own, other in pairs:
                relative = 0 if key == "weights" else tolerance
                np.testing.assert_allclose(own, other, relative, tolerance, False, err_msg=key)


@functools.cache
def reference(name):
    from tests.fixtures.dropin import recipes

    with warnings.catch_warnings(action="ignore"):
        return recipes.run(name, recipes.Plain)

"""A resume on real ranks reuses what XLA compiled, as XLA's own dumps show."""

import shutil

from tests.rigs.series import Series

SETTINGS = {
    "task": "recompiled.py:Compiled",
    "train": {"xla": True, "batch_size": 8, "length": 12},
    "log": {"pictures": 1},
}


def test_a_resume_compiles_nothing_and_ends_with_the_same_bits(tmp_path, monkeypatch):
    dumps = tmp_path / "dumps"
    monkeypatch.setenv("XLA_FLAGS", f"--xla_dump_to={dumps}")

    def compiled():
        return {path.name for path in dumps.glob("*cpu_after_optimizations.txt")}

    first = Series(tmp_path, 2)
    first.add("run", env={"STOP_AFTER": "3"}, **SETTINGS)
    run = first.run()["run"]
    assert 3 <= run.steps()[-1] < 12
    # The ranks dump under the same names. So they share each entry.
    assert len(list((run.path / "logs/xla").glob("*.pb"))) == len(originals := compiled()) >= 3

    shutil.rmtree(dumps)
    second = Series(tmp_path, 2)
    second.add("run", **SETTINGS)
    second.add("unbroken", **SETTINGS)
    unbroken = second.run()["unbroken"]
    assert len(compiled()) == len(originals)  # all of them for the unbroken run
    assert run.steps()[-1] == 12
    assert run.manifest()["weights_sha256"] == unbroken.manifest()["weights_sha256"]
    assert not (run.path / "logs/xla").exists()

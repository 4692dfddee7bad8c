"""Hooks that misbehave, under the launcher and its watchdog."""

from tests.rigs.product import FIXTURES, Run, ringleader, write_config

TASK = f"""
import os, signal, sys, time
sys.path.append({str(FIXTURES)!r})
from hooked import Hanging, Hooked

class Slow(Hooked):
    def on_record(self, split, step, values):
        time.sleep(12 * (step == 2))
        super().on_record(split, step, values)

    def on_end(self, state):
        if "DIE" in os.environ:
            os.kill(os.getpid(), signal.SIGSEGV)
        self.model.save(self.run_dir / "final.keras")

    def evaluate(self, batch):
        (self.run_dir / "scored").touch()
        return super().evaluate(batch)

class Mute(Hooked):
    def texts(self, batch):
        time.sleep(3600)
"""


def launch(folder, task, *overrides, **options):
    (folder / "own.py").write_text(TASK)
    settings = {"train": {"batch_size": 16, "length": 8}, "log": {"every": 2}}
    config = write_config(
        folder, f"{folder}/own.py:{task}", watchdog={"timeout": "8 s"}, **settings
    )
    return ringleader("run", config, "-n2", "--run-dir", folder / "run", *overrides, **options)


def test_a_run_finishes_though_both_hooks_never_return(tmp_path):
    said, run = launch(tmp_path, "Hanging").expect(0).output, Run(tmp_path / "run")
    assert "on_record() has not returned" in said and "on_end() has not returned" in said
    assert (run.status()["state"], run.steps()[-1], run.processes()) == ("finished", 8, [])


def test_a_slow_hook_misses_no_row_and_one_that_crashes_is_called_again(tmp_path):
    said, run = launch(tmp_path, "Slow", env={"DIE": "1"}).expect(1).output, Run(tmp_path / "run")
    assert "training goes on beside it" in said and "missed" not in said
    rows = sum(len(run.rows(split)) for split in ("train", "validation", "test"))
    assert len((run.path / "calls.jsonl").read_text().splitlines()) == rows
    assert (run.status()["failure"]["kind"], run.steps()[-1]) == ("crash", 8)

    ringleader("resume", run).expect(0)
    assert (run.path / "final.keras").exists()
    (run.path / "scored").unlink()
    ringleader("evaluate", run, "-n1").expect(0)
    assert (run.path / "scored").exists()


def test_texts_that_never_return_end_a_run_with_its_steps_saved_and_no_check(tmp_path):
    limits = ("watchdog.startup_timeout=60 s", "resources.max_restarts=0", "log.pictures=4")
    said, run = launch(tmp_path, "Mute", *limits).expect(1).output, Run(tmp_path / "run")
    assert (run.status()["failure"]["kind"], run.steps(), run.processes()) == ("hang", [4], [])
    assert "in texts" in said
    assert "texts(), which takes too long" in ringleader("check", run.path / "config.yaml").output

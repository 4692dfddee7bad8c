"""The launcher called from a program that has children, signal handlers and output of its own."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import psutil
import pytest

from ringleader import launcher
from tests.rigs.product import PATIENCE, Run, ringleader, until, write_config

PREAMBLE = """
import ctypes, logging, os, signal, subprocess, sys, threading, time
from pathlib import Path
from ringleader import launcher

def start(*command):
    return launcher.run("script", {"command": command}, ranks=2, run_dir=Path("run"))
"""


def call(code, directory, env=None):
    program = [sys.executable, "-c", PREAMBLE + textwrap.dedent(code)]
    options = {"capture_output": True, "text": True, "env": os.environ | (env or {})}
    done = subprocess.run(program, cwd=directory, timeout=PATIENCE, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_it_prints_nothing_and_leaves_the_callers_signals_and_children_alone(tmp_path):
    done = call(
        """
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        run = start("sh", "-c", "echo words; touch began; while ! test -e go; do sleep .1; done")
        while not os.path.exists("began"):
            assert run.wait(0.05) is None
        assert run.status()["state"] == "running"
        assert [signal.getsignal(number) for number in signal.valid_signals()] == handlers
        Path("go").touch()
        assert run.wait() == run.status()["state"] == "finished"
        assert child.poll() is None
        is_subreaper = ctypes.c_int()
        ctypes.CDLL(None).prctl(37, ctypes.byref(is_subreaper), 0, 0, 0)
        assert not is_subreaper.value and "tensorflow" not in sys.modules
        """,
        tmp_path,
    )
    assert done.stdout == done.stderr == ""
    assert "words" in (tmp_path / "run/logs/rank-0.log").read_text()


def test_any_thread_can_stop_a_run_and_whoever_listens_hears_of_it(tmp_path):
    done = call(
        """
        logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
        def work():
            run = start("sh", "-c", "echo 100%s; touch began; exec sleep 600")
            while not os.path.exists("began"):
                assert run.wait(0.05) is None
            (other := threading.Thread(target=run.wait)).start()
            run.stop()
            other.join()
            print(run.status()["state"])
        (thread := threading.Thread(target=work)).start()
        thread.join()
        """,
        tmp_path,
    )
    assert done.stdout == "stopped\n", done.stderr
    assert "INFO 100%s\n" in done.stderr and done.stderr.count("INFO stopped (") == 1


def test_a_killed_run_leaves_no_process_even_one_that_left_its_parent(tmp_path):
    call(
        """
        run = start("sh", "-c", "(setsid sleep 600 & echo $! >>strays); exec sleep 600")
        while not os.path.exists("strays") or len(Path("strays").read_text().split()) < 2:
            assert run.wait(0.05) is None
        run._job.kill()
        assert run.wait() == "stopped"
        """,
        tmp_path,
    )
    assert not any(map(psutil.pid_exists, map(int, (tmp_path / "strays").read_text().split())))


def test_each_run_has_the_variables_of_its_call_and_a_failure_is_told(tmp_path):
    done = call(
        """
        runs = []
        for code in "03":
            os.environ["CODE"] = code
            command = {"command": ["sh", "-c", "exit $CODE"]}
            runs.append(launcher.run("script", command, ranks=1, run_dir=code))
        os.environ["CODE"] = "0"
        print(*(run.wait() for run in runs))
        """,
        tmp_path,
    )
    assert done.stdout == "finished failed\n"
    assert "rank 0" in done.stderr and "3/logs/rank-0.log" in done.stderr


@pytest.fixture
def here(tmp_path, monkeypatch, numpy_ranks):
    monkeypatch.chdir(tmp_path)
    for name, value in numpy_ranks.items():
        monkeypatch.setenv(name, value)
    return write_config(tmp_path, train={"batch_size": 16, "length": 20}, log={"every": 1})


def test_a_stopped_run_is_resumed_through_another_handle_and_ends_as_the_commands(
    here, monkeypatch
):
    ringleader("run", here, "train.length=60", "-n2", "--run-dir", "whole").expect(0)
    monkeypatch.setenv("PACE", "0.02")
    run = launcher.run(here, {"train.length": np.int64(10**6)}, ranks=np.int64(2), run_dir="a")
    until(lambda: run.metrics("train"), "a step")
    other = launcher.attach("a")
    assert other.wait(0) is None and other.status()["state"] == "running"
    other.stop()
    assert run.wait() == other.wait() == "stopped"
    monkeypatch.delenv("PACE")
    length = max(60, run.status()["step"] + 1)
    assert other.resume({"train.length": length}) is other
    assert run.wait() == other.wait() == "finished"
    ringleader("resume", "whole", f"train.length={length}").expect(0)
    assert run.status()["weights_sha256"] == Run("whole").manifest()["weights_sha256"]
    assert run.status() == Run(run.path).status() and run.status()["world_size"] == 2
    assert run.metrics("validation") == Run("a").rows("validation") != []
    with pytest.raises(launcher.UsageError, match=r"did you mean validation\?"):
        run.metrics("validate")


def test_a_config_that_changes_after_the_call_does_not_change_the_run(here):
    run = launcher.run(here, ranks=1)
    write_config(here.parent, train={"batch_size": 8, "length": 5})
    assert run.wait() == "finished"
    assert [run.metrics("train")[-1][name] for name in ("step", "examples")] == [20, 320]


def test_a_finished_run_does_not_pass_for_one_with_other_settings(here):
    run = launcher.run(here, ranks=1)
    assert run.wait() == launcher.run(here, {"log.every": 2}).wait() == "finished"
    for key, value in {"train.length": 10, "paths.data": "fold-2", "validate.examples": 3}.items():
        with pytest.raises(launcher.UsageError, match=f"other .*{key.split('.')[0]}.*run_dir="):
            launcher.run(here, {key: value})


def test_a_finished_run_whose_lengthening_never_began_is_finished_after_a_resume(here, monkeypatch):
    run = launcher.run(here, ranks=1)
    assert run.wait() == "finished"
    weights = run.status()["weights_sha256"]
    with monkeypatch.context() as patch:
        patch.setenv("OMPI_MCA_plm", "none-such")
        assert run.resume({"train.length": 30}).wait() == "failed"
    assert run.resume().wait() == "finished"
    assert run.status()["weights_sha256"] == weights


def test_the_tasks_refusal_is_raised_and_leaves_no_folder(here):
    run = launcher.run(here, {"params.train": 0}, ranks=1)
    with pytest.raises(launcher.UsageError, match="train"):
        run.wait()
    assert not run.path.exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"rank": 2}, "unknown option rank; did you mean ranks?"),
        ({"ranks": 0}, "ranks: should be at least 1"),
        ({"ranks": 1.5}, "ranks: should be a valid integer"),
        ({"settings": {"task": "__main__:Mine"}}, "put the task in a file"),
        ({"settings": ["seed=1"]}, "and then a dict such as"),
        ({"settings": {"params.x": object()}}, "params.x: <object"),
        ({"settings": {"train.batch_size": 0}}, "override: train.batch_size: should be"),
    ],
)
def test_a_mistake_is_refused_at_once(here, arguments, words):
    with pytest.raises(launcher.UsageError) as refusal:
        launcher.run(here, **arguments)
    assert words in str(refusal.value)
    assert not (here.parent / "runs").exists()


def test_a_program_that_ends_first_says_so_and_its_run_has_saved(here, tmp_path):
    done = call(
        """
        run = launcher.run("config.yaml", {"train.length": 10**6}, ranks=2, run_dir="a")
        while not run.metrics("train"):
            assert run.wait(0.05) is None
        """,
        tmp_path,
    )
    run = Run(tmp_path / "a")
    assert "this program ends before a, which saves and stops" in done.stderr
    assert run.processes() == [] and run.steps()[-1] == run.logged_step()


class Notebook:
    def __init__(self, folder):
        from jupyter_client import KernelManager

        self.kernel = KernelManager(kernel_name="python3", ip="127.0.0.1")
        self.kernel.start_kernel(cwd=folder, env=os.environ | {"IPYTHONDIR": str(folder)})
        self.client = self.kernel.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)

    def cell(self, code, once_it_prints=lambda: None):
        """What it printed, or the name of what it raised."""
        printed = []

        def hear(message):
            if message["msg_type"] == "stream":
                printed.append(message["content"]["text"])
                once_it_prints()

        reply = self.client.execute_interactive(code, timeout=PATIENCE, output_hook=hear)
        return reply["content"].get("ename") or "".join(printed)


def test_in_a_notebook_a_run_outlasts_an_interrupt_and_saves_when_the_kernel_ends(here, tmp_path):
    notebook, run = Notebook(tmp_path), Run(tmp_path / "a")
    try:
        notebook.cell("from ringleader import launcher")
        assert notebook.cell("print(launcher.run('config.yaml', ranks=2).wait())") == "finished\n"
        notebook.cell("run = launcher.run('config.yaml', {'train.length': 10**6}, run_dir='a')")
        until(run.logged_step, "a step")
        waiting = "print(end='.', flush=True); run.wait()"
        assert notebook.cell(waiting, notebook.kernel.interrupt_kernel) == "KeyboardInterrupt"
        before = run.logged_step()
        until(lambda: run.logged_step() > before + 20 or not run.processes(), "further steps")
        assert notebook.cell("print(run.status()['state'])") == "running\n"
    finally:
        notebook.client.stop_channels()
        notebook.kernel.shutdown_kernel(now=True)
    until(lambda: not run.processes(), "the ranks' end")
    assert run.status()["state"] == "stopped" and run.steps()[-1] == run.logged_step()

"""The launcher called from a program that has children, signal handlers and output of its own."""

import subprocess
import sys
import textwrap

import psutil

from tests.rigs.product import PATIENCE

PREAMBLE = """
import ctypes, logging, os, signal, subprocess, sys, threading, time
from pathlib import Path
from ringleader.launcher.api.launch import train
from ringleader.launcher.target import Target

def start(*command):
    return train("script", {"command": command}, Target(ranks=2), run_dir=Path("run"))
"""


def call(code, directory):
    program = [sys.executable, "-c", PREAMBLE + textwrap.dedent(code)]
    done = subprocess.run(program, cwd=directory, capture_output=True, text=True, timeout=PATIENCE)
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
        assert run.wait().exit == 0 and run.status()["state"] == "finished"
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
            run.stop("enough")
            outcome = run.wait()
            print(int(outcome.exit), outcome.stop_reason)
        (thread := threading.Thread(target=work)).start()
        thread.join()
        """,
        tmp_path,
    )
    assert done.stdout == "130 enough\n", done.stderr
    assert "INFO 100%s\n" in done.stderr and "INFO stopped (enough)" in done.stderr


def test_a_killed_run_leaves_no_process_even_one_that_left_its_parent(tmp_path):
    call(
        """
        run = start("sh", "-c", "(setsid sleep 600 & echo $! >>strays); exec sleep 600")
        while not os.path.exists("strays") or len(Path("strays").read_text().split()) < 2:
            assert run.wait(0.05) is None
        run.kill()
        assert run.wait().exit == 130
        """,
        tmp_path,
    )
    assert not any(map(psutil.pid_exists, map(int, (tmp_path / "strays").read_text().split())))

"""`ringleader report`, on run folders made from the recorded one."""

import base64
import io
import math
import os
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import yaml
from PIL import Image

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import Failure, LaunchRecord, RankRecord, RunRecord
from ringleader.configs.errors import UsageError
from ringleader.launcher.api.control import status
from ringleader.launcher.commands.report import attempts, curves
from ringleader.launcher.commands.report.page import write_report
from ringleader.launcher.commands.report.run import read_run
from ringleader.launcher.jobs.job import training_job
from tests.rigs.product import FIXTURES

MARKUP = "<b id=ours>\"'&amp;{{ 7 * 7 }}$\\x$"


class Page(HTMLParser):
    """What a browser would make of it: elements, text, and the cells of each row."""

    def __init__(self, *folders, out):
        super().__init__()
        write_report(folders, out)
        self.elements, self.rows, self.text, self._in_cell = [], [], "", False
        self.feed(out.read_text("utf-8"))
        self.rows = [[" ".join(cell.split()) for cell in row] for row in self.rows]

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._in_cell:
            self.rows[-1][-1] += data

    def image(self, alt):
        (url,) = (found["src"] for _, found in self.elements if found.get("alt") == alt)
        return base64.b64decode(url.partition(",")[2])


def copy_of_run(path, **settings):
    folder = RunFolder(shutil.copytree(FIXTURES / "format-1", path))
    folder.config.write_text(yaml.safe_dump(yaml.safe_load(folder.config.read_text()) | settings))
    return folder


def add_failure(folder, started, cause):
    failure = Failure(kind="error", rank=1, step=5, cause=cause, details=f"Traceback {cause}")
    rank = RankRecord(rank=1, size=2, host="n2", pid=1, guard_pid=1, started=started)
    rank.failure, rank.ended = failure, started + 90
    rank.write(folder.failure_record("other.1", 1))
    LaunchRecord(id="other.1", started=started, ended=rank.ended).write(
        folder.launch_record("other.1")
    )


def save_picture(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(pixels)).save(path)


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    folder = copy_of_run(root / "<i id=ours>", name=MARKUP, description=MARKUP, params={MARKUP: 1})
    add_failure(folder, 1e9, MARKUP)
    save_picture(folder.picture(4, "output"), np.zeros((8, 8)))
    save_picture(folder.picture(12, "output"), np.ones((8, 8)))
    save_picture(
        folder.picture(12, "large"), np.random.default_rng(0).integers(0, 255, (600, 2000))
    )
    folder.picture(12, "damaged").write_bytes(b"\x89PNG")
    for step in (4, 12):
        folder.picture(step, "sample").with_suffix(".txt").write_text(f"{step}é {MARKUP}" * 9999)
    (folder.evaluations / "elsewhere").mkdir(parents=True)
    (folder.evaluations / "elsewhere" / "scores.csv").write_text("step,loss\n8,0.123456\n")
    return Page(folder.path, out=root / "page.html")


def test_a_run_shows_its_scores_curves_and_config(one):
    assert ["validation, best", "12", "0.5655", "0.5747", "50", "0.6158"] in one.rows
    assert ["test, last", "12", "0.1351", "0.3516", "0.5", "0.3516"] in one.rows
    assert ["8", "0.1235"] in one.rows
    for name in ("loss", "mae", "lr", "examples a second"):
        assert b"<svg" in one.image(f"{name} by step")
    assert "batch_size: 16" in one.text


def test_a_run_shows_its_newest_pictures(one):
    assert np.asarray(Image.open(io.BytesIO(one.image("output")))).min() == 1
    assert Image.open(io.BytesIO(one.image("large"))).size == (1600, 480)
    assert "The file is damaged" in one.text


def test_a_run_shows_the_start_of_its_newest_texts(one):
    assert f"12é {MARKUP}" in one.text and "4é" not in one.text
    assert one.text.count("12é") < 9999


def test_each_attempt_has_its_ending_and_cause(one):
    failed, finished = (row[1:] for row in one.rows if len(row) == 6 and " on " in row[4])
    assert failed[:4] == ["1 min 30 s", "", "", "2 on n2"]
    assert f"failed (error): rank 1 on n2 at step 5: {MARKUP}" in failed[4]
    assert finished[1:] == ["0 \u2013 12", "750.1", "2 on localhost", "finished"]


def test_the_page_needs_nothing_else_and_text_stays_text(one):
    for tag, attributes in one.elements:
        assert tag not in ("script", "link", "iframe") and attributes.get("id") != "ours"
        assert attributes.get("src", "data:").startswith("data:")
        assert attributes.get("href", "#").startswith("#")
    assert "url(" not in one.text and "@import" not in one.text
    assert one.text.count(MARKUP) >= 6


def test_the_shares_of_time_add_up_to_the_attempts():
    (record,) = RunRecord.read(FIXTURES / "format-1" / "run.json").attempts
    shares = {share.purpose: share.seconds for share in attempts.shares([record, record])}
    assert sum(shares.values()) == pytest.approx(2 * 28.1441537)
    assert shares["all-reduce"] == pytest.approx(2 * 0.117)
    assert shares["update and the rest of a step"] == pytest.approx(2 * 0.029)


def test_curves_hold_the_tables_numbers():
    charts = curves.of_one(read_run(status(RunFolder(FIXTURES / "format-1"))))
    lines = {(chart.title, line.name): line.points for chart in charts for line in chart.lines}
    np.testing.assert_allclose(
        lines["mae", "validation"], [(4, 0.8077), (8, 0.6811), (12, 0.5747)], 1e-4
    )
    np.testing.assert_allclose(lines[curves.SPEED, "train"], [(8, 64 / 0.107), (12, 64 / 0.079)])


def test_a_long_curve_is_thinned_and_keeps_its_gaps():
    thin = curves.thinned([(n, math.inf if n == 15 else 2 * n) for n in range(5000)])
    assert len(thin) == 500
    np.testing.assert_equal(thin[:3], [(4.5, 9), (14.5, math.nan), (24.5, 49)])


def test_a_sweep_is_ranked_beside_the_settings_that_differ(tmp_path):
    worse = copy_of_run(tmp_path / "sweep" / "a", seed=1, train={"batch_size": 8})
    copy_of_run(tmp_path / "sweep" / "b", seed=2, train={"batch_size": 32})
    shutil.rmtree(worse.checkpoint(12))
    page = Page(tmp_path / "sweep", worse.path, out=tmp_path / "page.html")
    assert [row[:5] for row in page.rows[:3]] == [
        ["run", "state", "seed", "train.batch_size", "best"],
        ["b", "finished", "2", "32", "0.5655 loss"],
        ["a", "finished", "1", "8", "0.7432 loss"],
    ]
    assert b"<svg" in page.image("validation loss by examples")


def test_a_command_that_recorded_nothing_is_reported_alone_and_among_others(tmp_path):
    job = training_job("script", ["command=[python, 'a b.py']"], str(tmp_path / "own"))
    job.make_folder()
    add_failure(job.folder, 1e9, "no data")
    page = Page(job.folder.path, out=tmp_path / "page.html")
    assert "python 'a b.py'" in page.text and "error on rank 1: no data" in page.text
    shutil.rmtree(copy_of_run(tmp_path / "other").metrics)
    assert ["task", "tasks.py:Smooth", "python 'a b.py'"] in Page(tmp_path, out=tmp_path / "a").rows


def test_mistakes_are_refused_and_a_users_own_page_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="holds no run or scaling study"):
        write_report([tmp_path], None)
    shutil.rmtree(copy_of_run(tmp_path / "run").metrics)
    for _ in range(2):
        write_report([tmp_path], None)
    (tmp_path / "report.html").write_text("mine")
    os.mkfifo(tmp_path / "pipe")
    for out, message in (
        (None, "replaces only what it wrote"),
        (tmp_path / "pipe", "not an ordinary"),
    ):
        with pytest.raises(UsageError, match=message):
            write_report([tmp_path], out)
    assert (tmp_path / "report.html").read_text() == "mine"

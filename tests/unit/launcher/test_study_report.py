"""What a scaling study says: its sentences, and the page for a computing centre."""

import csv
import json

import pytest

from ringleader.cluster.run.records import GpuUse, JobRecord, LaunchRecord
from ringleader.configs.errors import UsageError
from ringleader.launcher.commands.scale.output import publish
from ringleader.launcher.commands.scale.presentation.findings import findings
from ringleader.launcher.commands.scale.results import results
from ringleader.launcher.commands.scale.sizes import Size
from tests.rigs.product import FIXTURES, ringleader
from tests.rigs.studies import EXAMPLES, measurement, planned, published
from tests.unit.launcher.test_report import MARKUP, Page, copy_of_run

EARLIER = FIXTURES / "earlier-study"


def found_of(*sizes, minimum=0.8):
    study = planned(None, [len(repeats[0].ranks) for repeats in sizes])
    return results(study, list(map(Size, sizes))) | {"min_efficiency": minimum}


def said(efficiencies, shared_from=1 << 20, minimum=0.8):
    sizes = [[measurement(n, x, shares=n >= shared_from)] for n, x in efficiencies.items()]
    return findings(found_of(*sizes, minimum=minimum))


def h100(rank, utilization=0.9):
    return GpuUse(
        uuid=f"GPU-{rank}", name="H100", utilization=utilization, memory_bytes=1 << 33, watts=500
    )


@pytest.mark.parametrize(
    ("efficiencies", "options", "answer", "reason"),
    [
        ({1: 1, 2: 0.6}, {}, "Ask for 1 GPU.", "2 GPUs the speed-up is 1.20 and the parallel eff"),
        ({1: 1, 2: 0.4}, {}, "Ask for 1 GPU.", "With 2 GPUs training is 20% slower."),
        ({1: 1, 8: 0.9}, {}, "Ask for 8 GPUs on 2 nodes: that trains 7.20", "counts are untested"),
        ({1: 1, 2: 0.9, 4: 0.798}, {}, "Ask for 2 GPUs:", "79.8%, below the minimum of 80%"),
        ({1: 1, 2: 0.9, 4: 0.76}, {"minimum": 0.75}, "Ask for 4 GPUs:", "also reach 75%"),
        ({1: 1, 2: 0.7, 4: 0.85, 8: 0.5}, {}, "Ask for 4 GPUs:", "below 80% with 2 GPUs (70%)"),
        ({1: 1, 2: 0.9, 4: 0.4}, {"minimum": 0.3}, "Ask for 2 GPUs:", "training is 11% slower"),
        ({4: 1, 8: 0.7}, {}, "Ask for no more than 4 GPUs.", "relative to 4 GPUs, the smallest"),
        ({1: 1, 2: 0.9, 4: 0.9}, {"shared_from": 4}, "Ask for 2 GPUs:", "4 ranks, some shared"),
        ({4: 1}, {}, "Throughput cannot yet say", "one count, 4 GPUs, was measured"),
        ({1: 1, 2: 0.9}, {"shared_from": 2}, "Throughput cannot yet say", "only 1 GPU ran without"),
        ({2: 1, 4: 0.9}, {"shared_from": 2}, "Throughput cannot yet say", "in the smallest job"),
    ],
)
def test_the_first_sentence_says_how_many_gpus_to_ask_for(efficiencies, options, answer, reason):
    lines = said(efficiencies, **options)
    assert lines[0].startswith(answer) and reason in " ".join(lines)
    assert ("projection" in " ".join(lines)) == answer.startswith("Ask")


def test_the_projection_promises_only_what_reaches_the_minimum():
    assert "a larger job would not pay; 4 GPUs would" in " ".join(said({1: 1, 2: 0.6}))
    found = found_of([measurement(1, 1)], [measurement(8, 0.95)])
    good = [p["ranks"] for p in found["projection"]["points"] if p["efficiency"] >= 0.8]
    assert 8 < max(good) < 1024 and f"up to {max(good)} GPUs may be" in " ".join(findings(found))


def test_a_straggler_and_a_close_call_are_named():
    repeats = [measurement(4, x) for x in (0.7, 0.75, 0.82)]
    for one in repeats:
        one.ranks[2].compute += 0.03
    text = " ".join(findings(found_of([measurement(1, 1)], repeats)))
    assert "a straggler: rank 2 takes 1.3 times" in text and "on both sides of 80%" in text


def test_gpu_figures_are_summed_once_for_each_gpu_and_absent_without_nvml(tmp_path):
    idle = measurement(2, 0.8, gpu=lambda n: h100(n, utilization=0.9 if n == 0 else 0.0))
    shared = measurement(4, 0.5, shares=True, gpu=lambda n: h100(n // 2))
    partly = measurement(8, 0.5, shares=True, gpu=lambda n: h100(n) if n else None)
    shown, found = published(tmp_path, [measurement(1, 1), idle, shared, partly])
    one, two, four, eight = found["points"]
    assert (two["gpu_utilization"], two["min_gpu_utilization"]) == (0.45, 0)
    for point, examples_a_second in ((two, 1600), (four, 2000)):  # two GPUs draw a kilowatt
        assert point["gpu_kwh_per_epoch"] == pytest.approx(EXAMPLES / examples_a_second / 3600)
    for name in ("gpu_utilization", "gpu_watts", "gpu_kwh_per_run"):
        assert one[name] is None and eight[name] is None
    page = Page(tmp_path, out=tmp_path / "page.html")
    assert ["1", *["not recorded"] * 6] in page.rows and "H100" in page.text
    assert ["2", "45%", "0%", "8,192", "500", "0.00625", "0.0187"] in page.rows
    for text in (" ".join(shown.split()), page.text):
        assert "as low as 0% (rank 1 of 2)" in text and "not recorded with 1 and 8 ranks" in text
    assert "-m ringleader.trainer" in found["script"]["content"] and "Command line" in page.text

    released = json.loads((EARLIER / "scaling.json").read_text())
    columns = next(csv.reader((tmp_path / "scaling.csv").read_text().splitlines()))
    assert released.keys() <= found.keys()
    assert columns[: len(released["points"][0])] == list(released["points"][0])


def test_a_scripts_unknown_figures_are_left_out(tmp_path):
    measurements = [measurement(1, 1), measurement(2, 0.9)]
    for one in measurements:
        one.examples = one.gradient_bytes = None
        for rank in one.ranks:
            rank.compute = rank.exchange = None
    shown, found = published(tmp_path, measurements)
    unknown = ("compute_ms", "update_ms", "slowest_rank", "gpu_hours_per_epoch")
    assert [found["points"][1][name] for name in unknown] == [None] * 4 and not found["projection"]
    assert "Ask for 2 GPUs" in shown and "compute" not in shown and "hours" not in shown
    assert "None" not in Page(tmp_path, out=tmp_path / "page.html").text


def test_the_page_has_a_centres_evidence_and_follows_the_efficiency_option(tmp_path):
    study = planned(out := tmp_path / "study", [4, 8, 16])
    trials = study.trials()
    for trial, efficiency in zip(trials, (1, 0.9, 0.77), strict=True):
        folder = trial.job.folder
        folder.create()
        measurement(trial.ranks, efficiency, gpu=h100).write(folder.measurement)
        facts = {"backend": "slurm", "created": 1, "directory": "/", "ranks": 1, "host": "login"}
        job = JobRecord(id="a", slurm_job_ids=[f"70{trial.ranks}"], **facts)
        job.write(folder.job_record("a"))
        LaunchRecord(id="a.1", started=100, ended=109).write(folder.launch_record("a.1"))
        folder.batch_script.write_text(f"#SBATCH --ntasks={trial.ranks}\n</pre>{MARKUP}\n")
    publish(study, trials, 0.75)
    assert "Ask for 16 GPUs on 4 nodes" in publish(study, trials)  # the study keeps its minimum

    page = Page(out, out=tmp_path / "page.html")
    assert [row[1] for row in page.rows[:5]] == ["yes"] * 5
    assert "1, 2 and 4 nodes" in page.text and "Parallel efficiency of 75% or more" in page.text
    (job,) = (row for row in page.rows if "7016" in row)
    assert job[:3] == ["16", "4", "1"] and job[5:7] == ["9.0 s", "50 in 6.5 s"]
    assert f"--ntasks=16\n</pre>{MARKUP}" in page.text and "36,000 examples" in page.text
    assert not [found for _, found in page.elements if found.get("id") == "ours"]

    before, plot = (out / "scaling.json").read_bytes(), "Speed-up and parallel efficiency by ranks"
    ringleader("report", out, "--efficiency", "85%", cwd=tmp_path).expect(0)
    stricter = (tmp_path / "report.html").read_text()
    assert "Ask for 8 GPUs on 2 nodes" in stricter and "below the minimum of 85%" in stricter
    assert "The minimum is met up to 8 GPUs." in stricter
    (drawn,) = (found["src"] for _, found in page.elements if found.get("alt") == plot)
    assert plot in stricter and drawn not in stricter
    assert (out / "scaling.json").read_bytes() == before


def test_a_study_of_an_earlier_release_opens_without_its_jobs(tmp_path):
    page = Page(EARLIER, out=tmp_path / "page.html")
    assert "Weak scaling of config" in page.text and "Ask for 2 ranks on 2 nodes" in page.text
    assert ["2", "2", "4", "25.4", "1.95", "97%"] in [row[:6] for row in page.rows]
    assert [row[1] for row in page.rows[:4]] == ["yes", "unknown", "unknown", "unknown"]
    assert "the study ran on CPUs" in page.text and "An earlier Ringleader" in page.text


def test_too_few_node_counts_are_pointed_out_and_a_studys_jobs_are_no_runs(tmp_path):
    published(tmp_path, [measurement(1, 1), measurement(4, 0.7)])
    copy_of_run(tmp_path / "trainings" / "one")
    page = Page(tmp_path, out=tmp_path / "page.html")
    assert page.rows[0][1:] == ["no", "Measured on 1 node, which is fewer than three node counts."]
    assert page.rows[1][1:] == ["no", "The lowest is 70%, with 4 GPUs on 1 node."]
    assert "Attempts" not in page.text and "GPU utilisation was not recorded. NVML" in page.text


def test_mistakes_are_refused(tmp_path):
    (tmp_path / "scaling.json").write_text('{"name": "net", "points": []}')
    with pytest.raises(UsageError, match=r"scaling\.json is damaged"):
        Page(tmp_path, out=tmp_path / "page.html")
    refused = ringleader("report", EARLIER, "--efficiency", "1.5", cwd=tmp_path).expect(2)
    assert "such as 0.75" in refused.stderr

"""A task's texts, on_record, on_end and run_dir, and log.rate_of, on real ranks."""

import json
import shutil

import numpy as np
import pytest
from tensorboard.plugin_util import markdown_to_safe_html

from tests.rigs.product import Run
from tests.rigs.series import Series

BATCH = 16


def settings(task, length=9, **more):
    return {
        "task": f"hooked.py:{task}",
        "train": {"batch_size": BATCH, "length": length, "max_micro_batch": 4},
        "log": {"every": 2, "pictures": 4, "rate_of": "tokens"},
        "validate": {"every": 4},
    } | more


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    series = Series(tmp_path_factory.mktemp("hooks"), 3)
    series.add("hooked", env={"STOP_AT": "2"}, **settings("Hooked"))
    series.add("hooked", **settings("Hooked"))
    series.add("counting", **settings("Counting"))
    series.add("raising", **settings("Raising"))
    short = {"watchdog": {"timeout": "4 s"}, "resources": {"save_margin": "9 s"}}
    series.add("hanging", env={"STOP_AT": "2"}, **settings("Hanging", **short))
    return series.run()


@pytest.fixture(scope="module")
def one(three, tmp_path_factory):
    series = Series(folder := tmp_path_factory.mktemp("hooks"), 1)
    series.add("hooked", **settings("Hooked"))

    rewound = Run(shutil.copytree(three["hooked"], folder / "rewound"))
    for step, path in zip(rewound.steps(), rewound.checkpoints(), strict=True):
        if step > 6:
            shutil.rmtree(path)
    (rewound.path / "calls.jsonl").unlink()
    (rewound.path / "pictures/step-000000008/ids.txt").write_text("annotated")
    series.add("rewound", **settings("Hooked", 7))

    once = {"log": {}, "params": {"validation": 0, "test": 0}}
    series.add("namesake", **settings("Namesake", 1, paths={"out": str(folder)}, **once))
    series.add("streamed", **settings("Streamed", 1, validate={"examples": 40}))
    series.add("ranked", **settings("Ranked", **once))
    series.add("counting", **settings("Counting"))
    for name in ("tokns", "loss", "pair"):
        series.add(name, **settings("Counting", log={"rate_of": name}))
    return series.run()


@pytest.fixture(params=["one", "three"])
def hooked(request):
    return request.getfixturevalue(request.param)["hooked"]


def calls(run, hook):
    lines = map(json.loads, (run.path / "calls.jsonl").read_text().splitlines())
    return [line for line in lines if line["hook"] == hook]


def shown(run, step, name="ids"):
    text = (run.path / f"pictures/step-{step:09}/{name}.txt").read_text()
    return [float(x) for x in text.split("\n---\n")]


@pytest.mark.parametrize("ranks", ["one", "three"])
@pytest.mark.parametrize("name", ["hooked", "counting"])
def test_the_rate_is_the_global_batchs_total_over_the_timed_steps(request, ranks, name):
    hooked = request.getfixturevalue(ranks)[name]
    ids = np.concatenate([np.random.default_rng([0, epoch]).permutation(103) for epoch in (0, 1)])
    tokens = (ids[: 9 * BATCH] % 7 + 1).reshape(9, BATCH).sum(1)
    compiling = {attempt["first_step"] + 1 for attempt in hooked.record()["attempts"]}
    events, before = hooked.events("train"), 0
    examples = {x.step: x.value for x in events.Scalars("examples_per_second")}
    on_board = {x.step: x.value for x in events.Scalars("tokens_per_second")}
    assert len(on_board) >= 4
    for row in hooked.rows("train"):
        step = int(row["step"])
        timed = range(max(before, *(x for x in compiling if x <= step)) + 1, step + 1)
        before = step
        assert all(map(str.isidentifier, row))
        if not timed:
            assert "tokens_per_second" not in row
            continue
        seconds = len(timed) * BATCH / examples[step]
        expected = sum(tokens[x - 1] for x in timed) / seconds
        assert [row["tokens_per_second"], on_board[step]] == pytest.approx([expected] * 2, rel=1e-5)
    assert " tokens/s" in hooked.said and "tokens_per_second" not in hooked.said


def test_on_record_gets_each_row_once_on_rank_0(hooked):
    seen = calls(hooked, "record")
    for split in ("train", "validation", "test"):
        assert [x["values"] for x in seen if x["split"] == split] == hooked.rows(split) != []
    assert all(x["rank"] == 0 and x["step"] == x["own_step"] == x["values"]["step"] for x in seen)
    assert "warning" not in hooked.said


def test_on_end_follows_the_last_save_of_each_attempt(three):
    stopped = three["hooked"].record()["attempts"][0]["step"]
    ends = [(x["rank"], x["state"], x["saved"]) for x in calls(three["hooked"], "end")]
    assert ends == [(0, "stopped", stopped), (0, "finished", 9)]


def test_texts_are_of_the_same_examples_from_across_the_split(one, three):
    first = shown(one["hooked"], 4)
    assert all(abs(x - 101 * (n + 0.5) / 8) < 7.5 for n, x in enumerate(first)) and len(first) == 8
    for run in (one["hooked"], three["hooked"]):
        assert shown(run, 4) == shown(run, 9) == shown(run, 8, "tensor") == first


def test_a_stream_is_shown_as_far_as_it_is_scored(one):
    assert [x // 5 for x in shown(one["streamed"], 1)] == list(range(8))


def test_a_text_stays_text(one):
    run, markup = one["hooked"], "<script>alert(1)</script>\n\n# größer\r[a](b)\n```\n<b>x</b>\n"
    assert (run.path / "pictures/step-000000009/markup.txt").read_bytes() == markup.encode()
    events = run.events("train")
    assert [x.step for x in events.Tensors("texts/ids")] == [x.step for x in events.Images("ids")]
    html = markdown_to_safe_html(events.Tensors("texts/markup")[0].tensor_proto.string_val[0])
    assert html.startswith("<pre><code>&lt;script&gt;") and html.count("<") == 4


def test_steps_that_are_redone_lose_their_texts_and_are_recorded_again(one):
    run = one["rewound"]
    later = [path for path in run.path.glob("pictures/*/*") if path.parent.name[-1] in "89"]
    assert [path.read_text() for path in later] == ["annotated"]
    first = run.record()["attempts"][-1]["first_step"]
    again = [x["values"] for x in calls(run, "record") if x["split"] == "train"]
    assert again == [row for row in run.rows("train") if row["step"] > first] != []


def test_hooks_that_raise_cost_nothing(three):
    run = three["raising"]
    assert run.status()["state"] == "finished"
    assert run.manifest()["weights_sha256"] == three["hooked"].manifest()["weights_sha256"]
    assert len(calls(run, "record")) == sum(
        len(run.rows(x)) for x in ("train", "validation", "test")
    )
    assert run.said.count('raise OSError("the tracker is down")') == 1
    assert "on_end() failed at step 9" in run.said and "SystemExit: 3" in run.said
    assert "texts(): ids must be a string" in run.said


def test_hooks_that_hang_hold_up_neither_training_nor_a_stop(three):
    run = three["hanging"]
    (attempt,), (end,) = run.record()["attempts"], calls(run, "end")
    assert attempt["exit"] == 75 and end["saved"] == attempt["step"] == run.steps()[-1] > 2
    assert "so training goes on beside it" in run.said
    assert run.said.count("threading.Event().wait()") == 2
    missed = len(run.rows("train") + run.rows("validation")) - len(calls(run, "record"))
    assert f"on_record() has missed {missed} row" in run.said


def test_a_task_may_have_its_own_uses_for_the_names(one):
    run = one["namesake"]
    assert run.failure is None and run.said.count("warning") == 1
    assert "which would need on_record(self, split, step, values)" in run.said
    assert (run.path.parent / "mixin").read_text() == "finished"


def test_one_step_on_one_rank_is_told_plainly(one):
    assert "1 rank on CPU, 1 thread;" in one["namesake"].said
    assert "step 1 " in one["namesake"].said and "examples/s" not in one["namesake"].said


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("tokns", "log.rate_of: loss() has nothing named tokns to count; did you mean tokens?"),
        ("loss", "loss has no one total"),
        ("pair", "pair has no one total"),
        ("ranked", "on_record() and on_end() run on rank 0 alone, self.run_dir"),
    ],
)
def test_mistakes_are_refused_before_a_step(one, name, words):
    assert one[name].failure["kind"] == "config" and words in one[name].failure["cause"]

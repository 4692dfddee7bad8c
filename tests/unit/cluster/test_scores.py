"""The bounded score history and the index of checkpoints, against the whole truth."""

import json
import math

import numpy as np
import psutil
from hypothesis import given, settings
from hypothesis import strategies as st

from ringleader.cluster.run import scores
from ringleader.cluster.run.checkpoint_index import CheckpointIndex
from ringleader.cluster.run.records import Manifest
from ringleader.cluster.run.retention import Retention
from ringleader.cluster.run.scores import ScoreHistory
from ringleader.configs.loader import load
from ringleader.configs.schema import Validate
from tests.rigs.saved_runs import make_run, save_checkpoint

RULES = st.builds(
    Validate,
    metric=st.sampled_from("ab"),
    mode=st.sampled_from(["min", "max"]),
    patience=st.integers(1, 5),
)
VALUES = st.sampled_from([1.0, 2.0, 3.0, 4.0, math.inf, math.nan])
ATTEMPTS = st.lists(st.tuples(RULES, st.lists(st.tuples(st.booleans(), VALUES))), max_size=4)


def stored(values):
    text = Manifest(step=0, position=0, elapsed=0, values=values).model_dump_json()
    return json.loads(text)["values"]


@settings(max_examples=150, deadline=None)
@given(ATTEMPTS, st.booleans())
def test_places_and_patience_are_those_of_the_whole_history(attempts, released):
    every, saved, step = {"a": {}, "b": {}}, {}, 0
    for rule, validations in attempts:
        history, own = ScoreHistory(saved), every[rule.metric]
        history._places = 2
        for again, value in validations:
            step += not again
            own[step] = value
            history.add(rule.metric, step, value)
            counted = [x for x in own if not math.isnan(own[x])]
            order = sorted(counted, key=own.get, reverse=rule.mode == "max")
            place = history.place(rule)
            assert (
                place is None if step not in order else min(place, 2) == min(order.index(step), 2)
            )
            waited = sum(x > order[0] for x in own) if order else len(own)
            assert history.out_of_patience(rule) == (waited >= rule.patience)
        listed = [(x, {name: own[x]}) for name, own in every.items() for x in own]
        saved = stored({"scores": listed} if released else history.state())


def test_the_history_in_a_manifest_does_not_grow():
    history, sizes = ScoreHistory({}, keep_best=3), []
    for step in range(2000):
        history.add("loss", step, math.sin(step))
        sizes.append(len(json.dumps(history.state())))
    assert max(sizes) < 1.2 * sizes[2 * scores._PLACES]


def test_long_manifests_are_read_by_their_beginning_and_only_once(tmp_path):
    folder, weights = make_run(tmp_path), {"model/w": np.zeros(1)}
    for step in range(1, 41):
        save_checkpoint(folder, step, weights, loss=abs(step - 7))
        path = folder.checkpoint(step) / "manifest.json"
        path.write_text(path.read_text().replace('"values": {}', f'"values": {{{" " * 100_000}}}'))
    config = load("quickstart", ["validate={metric: loss, mode: min}", "checkpoint.keep_best=38"])
    retention, reads = Retention(folder, config.config), []
    for _ in range(2):
        before = psutil.Process().io_counters().read_chars
        retention.prune()
        reads.append(psutil.Process().io_counters().read_chars - before)
    assert reads[0] < 40 * 10_000 and reads[1] < 20_000
    assert CheckpointIndex(folder).best(config.config.validation).step == 7
    save_checkpoint(folder, 41, weights, loss=99)
    retention.prune()
    assert folder.checkpoint_steps() == [*range(1, 39), 40, 41]

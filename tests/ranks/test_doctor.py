"""The doctor on this host, with real ranks."""

import json

from tests.rigs.product import ringleader


def test_a_sound_host_passes_with_a_timed_all_reduce(tmp_path):
    text = ringleader("doctor", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}).expect(0).stdout
    assert "2 ranks on 1 host" in text
    assert "ok       all-reduce  correct;" in text
    assert not list(tmp_path.iterdir())


def test_a_tensorflow_that_does_not_load_is_named_with_its_error(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise ImportError('libfoo.so is missing')")
    result = ringleader("doctor", "--json", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})
    (problem,) = [f for f in json.loads(result.expect(1).stdout) if f["level"] == "problem"]
    assert problem["subject"] == "TensorFlow"
    assert "libfoo.so is missing" in problem["text"]
    assert problem["remedy"]

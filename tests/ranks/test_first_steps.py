"""What a newcomer tries first. test_readme.py has the README's own commands."""

from tests.rigs.product import RINGLEADER, Run, ringleader, write_config
from tests.rigs.terminal import on_a_terminal


def test_one_rank_trains_under_a_progress_bar_and_fresh_keeps_the_old_run(tmp_path, numpy_ranks):
    command = ("run", write_config(tmp_path, train={"batch_size": 16, "length": 20}))
    code, drawn = on_a_terminal(RINGLEADER, *command, cwd=tmp_path, env=numpy_ranks)
    assert code == 0, drawn
    (run,) = map(Run, (tmp_path / "runs").glob("config-*"))
    assert "━" in drawn and "100%" in drawn
    first = run.status()
    assert first["world_size"] == 1

    ringleader(*command, "train.length=3", "--fresh", cwd=tmp_path, env=numpy_ranks).expect(0)
    (old,) = map(Run, (tmp_path / "runs").glob("*.old-*"))
    assert (run.steps(), old.status()["weights_sha256"]) == ([3], first["weights_sha256"])


def test_a_mistake_that_only_the_task_can_see_has_its_line_and_leaves_nothing(tmp_path):
    config = tmp_path / "run.yaml"
    config.write_text("extends: quickstart\nparams:\n  hiden: 3\n")
    for command in ("check", "run"):
        result = ringleader(command, config.name, cwd=tmp_path).expect(2)
        assert "run.yaml:3: unknown key params.hiden; did you mean hidden?" in result.stderr
        assert list(tmp_path.iterdir()) == [config]

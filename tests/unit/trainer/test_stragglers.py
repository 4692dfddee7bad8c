from ringleader.trainer.tracking.stragglers import Stragglers


def test_a_slow_rank_is_named_once_after_three_windows_in_a_row():
    stragglers, slow, even = Stragglers(["a", "b", "c"]), [0.1, 0.25, 0.1], [0.1, 0.11, 0.1]
    windows = [slow, slow, even, slow, slow, slow, slow, even, slow, slow, slow]
    said = [list(stragglers.warnings(busy)) for busy in windows]
    assert [len(warnings) for warnings in said] == [0] * 5 + [1] + [0] * 5
    assert (
        "1 on b is a straggler: it takes 250 ms a step where the others take 100 ms" in said[5][0]
    )

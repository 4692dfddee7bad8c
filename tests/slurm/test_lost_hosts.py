"""Verdicts when a host is cut off or vanishes under ranks that were started over ssh."""

from tests.rigs.product import Run, finish, ringleader, start, until, write_config


def test_a_host_that_is_cut_off_while_horovod_waits_for_it_is_named(cluster, tmp_path):
    assert_named(cluster, tmp_path, "network", "node1", 0, in_summaries=False, env={})


def test_a_host_that_vanishes_while_rank_0_is_busy_is_named(cluster, tmp_path, numpy_ranks):
    assert_named(cluster, tmp_path, "lost", "node2", 1, in_summaries=True, env=numpy_ranks)


def assert_named(cluster, tmp_path, kind, host, rank, in_summaries, env):
    config = write_config(
        tmp_path,
        "faults.py:Pausing",
        params={"validation": 0, "test": 0},
        train={"batch_size": 16, "length": 10_000},
        log={"every": 1, "pictures": 5 if in_summaries else None},
        watchdog={"timeout": "6 s"},
        resources={"max_restarts": 0},
    )
    hold = tmp_path / "hold"
    hold.touch()
    run, env = Run(tmp_path / "run"), cluster.env | env | {"PACE": "0.05", "HOLD": str(hold)}
    hosts = ("-H", "node1:1,node2:1")
    process = start("run", config, *hosts, "--run-dir", run, prefix=cluster.prefix, env=env)
    until(lambda: run.logged_step() >= 3, "training", process)
    second = ringleader("run", config, "--run-dir", run, prefix=cluster.node_prefix("node2"))
    assert "on node1" in second.expect(2).stderr, "a job on another node must be refused"
    if in_summaries:
        until(lambda: "holding" in (run.path / "logs" / "rank-0.log").read_text(), "them", process)
    try:
        cluster.cut(host)
        if kind == "lost":
            cluster.kill_node(host)
        hold.unlink()
        result = finish(process).expect(1)
        until(lambda: not run.processes(), "every process to end")
    finally:
        if kind == "lost":
            cluster.revive(host)
        else:
            cluster.mend(host)
    failure = run.status()["failure"]
    assert (failure["kind"], failure["host"], failure["rank"]) == (kind, host, rank)
    assert f"rank {rank} on {host}" in result.stderr

"""For how long a job of a scaling study goes on."""

from ringleader.cluster.guard.gpu_samples import Sample
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.placement import Started
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.loader import load
from ringleader.trainer.distributed.world import Alone
from ringleader.trainer.measuring.job import MeasuringJob


def test_steps_are_added_to_fill_three_seconds_only_where_a_gpu_is_sampled(tmp_path):
    world = Alone(Heartbeat(), Started(0, 1, "job.0", by_launcher=False))
    job = MeasuringJob(world, load("script").config, RunFolder(tmp_path), warmup=1, steps=50)
    assert job.more_steps(50, 10.0, 10.5) == 0
    world.heartbeat.gpu.add("GPU-0", None, Sample(9.0))
    assert job.more_steps(50, 10.0, 10.5) == 250
    assert job.more_steps(50, 10.0, 14.0) == 0

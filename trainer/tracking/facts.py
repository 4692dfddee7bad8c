"""What an attempt's record says of the processors and libraries that it ran on."""

from typing import Any

from ringleader.configs.schema import Config
from ringleader.trainer.process.devices import uses_tf32
from ringleader.trainer.process.runtime import Runtime


def attempt_facts(config: Config, runtime: Runtime, xla: bool) -> dict[str, Any]:
    allreduce = runtime.collectives.describe(runtime.on_gpu)
    return {
        "hosts": runtime.hosts,
        "threads": runtime.threads,
        "device": "gpu" if runtime.on_gpu else "cpu",
        "xla": xla,
        "tf32": uses_tf32(),
        "allreduce": allreduce | {"compression": config.allreduce.compression},
        "versions": runtime.versions,
    }

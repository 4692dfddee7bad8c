"""Finding a user's own command among the unparsed arguments of `run`, `submit` and `scale`.

It may follow `--` or, as with horovodrun, the options directly. It becomes the setting `command`.
"""

import os
import shutil
from collections.abc import Collection

import yaml

from ringleader.configs.command import name_of
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import shipped_names

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json")
_ELASTIC = "the number of ranks is fixed; a run resumes on any number"
_ENVIRONMENT = "set Horovod's own HOROVOD_* variable instead; it reaches every rank"
_REFUSED = {
    "--mpi": "MPI is always used, so leave it out",
    "--gloo --jsrun": "ranks always start through mpirun or srun",
    "-cb --check-build": "use `ringleader doctor`",
    "--output-filename": "each rank's output is in the run folder's logs/",
    "-i --ssh-identity-file": "name the key in ~/.ssh/config, or add it to ssh-agent",
    "--binding-args --tcp": "pass mpirun's own options with --mpi-args",
    "--disable-cache --config-file -v --version": "leave it out",
    "--min-np --min-num-proc --max-np --max-num-proc --slots-per-host --elastic-timeout "
    "--reset-limit --blacklist-cooldown-range --host-discovery-script": _ELASTIC,
    "--cache-capacity --hierarchical-allreduce --no-hierarchical-allreduce "
    "--hierarchical-allgather --no-hierarchical-allgather --torus-allreduce --no-torus-allreduce "
    "--no-autotune --autotune-log-file --autotune-warmup-samples --autotune-steps-per-sample "
    "--autotune-bayes-opt-max-samples --autotune-gaussian-process-noise --timeline-mark-cycles "
    "--no-timeline-mark-cycles --stall-check --no-stall-check --stall-check-warning-time-seconds "
    "--stall-check-shutdown-time-seconds --mpi-threads-disable --no-mpi-threads-disable "
    "--num-nccl-streams --thread-affinity --gloo-timeout-seconds --log-level "
    "--log-with-timestamp --log-without-timestamp -prefix-timestamp "
    "--prefix-output-with-timestamp --log-hide-timestamp --no-log-hide-timestamp": _ENVIRONMENT,
}


def rewrite(words: list[str], with_value: Collection[str]) -> list[str]:
    """`with_value` names the options that take the next word as their value."""
    options: list[str] = []
    settings: list[str] = []
    place = 0
    while place < len(words) and (word := words[place]) != "--":
        if word.startswith("-"):
            _refuse_horovodrun_flag(word.partition("=")[0])
            count = 2 if word in with_value else 1
            options += words[place : place + count]
            place += count
        elif _is_program(word) and all("=" in setting for setting in settings):
            return options + _as_settings(settings, words[place:])
        else:
            settings.append(word)
            place += 1
    return words if place >= len(words) else options + _as_settings(settings, words[place + 1 :])


def _refuse_horovodrun_flag(flag: str) -> None:
    for flags, advice in _REFUSED.items():
        if flag in flags.split():
            raise UsageError(f"horovodrun's {flag} is not supported: {advice}")


def _is_program(word: str) -> bool:
    if "=" in word or word.lower().endswith(_CONFIG_SUFFIXES) or word in shipped_names():
        return False
    if "/" not in word and os.path.isfile(word):
        return word.endswith(".py")
    return word in ("python", "python3") or word.endswith(".py") or bool(shutil.which(word))


def _as_settings(settings: list[str], command: list[str]) -> list[str]:
    if not command:
        raise UsageError("a command must follow --, as in `-- python train.py`")

    def quoted(value: object) -> str:
        text = yaml.safe_dump(value, default_style='"', default_flow_style=True, width=1 << 30)
        return text.strip()

    if not settings or "=" in settings[0]:
        settings = ["script", f"name={quoted(name_of(command))}", *settings]
    return [*settings, "task=script", f"command={quoted(command)}"]

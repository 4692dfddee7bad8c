"""The one entry into the trainer: read the request, and do its work under a guard or answer it."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from ringleader.cluster import requests
from ringleader.cluster.answers import as_line
from ringleader.cluster.guard.failures import as_failure
from ringleader.cluster.guard.guard import Guard
from ringleader.cluster.guard.heartbeat import Heartbeat
from ringleader.cluster.guard.policy import RankPolicy
from ringleader.cluster.placement import Placement, Started, place_alone
from ringleader.cluster.program.command import become_command
from ringleader.cluster.program.policy import MeasuredScriptPolicy, ProgramPolicy
from ringleader.cluster.protocol import TETHER, UNSTAGE, Exit, job_of
from ringleader.cluster.requests import (
    CheckQuestion,
    CommandRequest,
    ExportQuestion,
    Kind,
    MeasureScriptRequest,
    PredictRequest,
    Question,
    TrainerRequest,
)
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import refuse_if_foreign
from ringleader.cluster.terminal import printable
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import Loaded, load
from ringleader.configs.schema import Config
from ringleader.configs.staged import staged_names
from ringleader.trainer import checking, examining, work
from ringleader.trainer.control.stopping import Interrupted
from ringleader.trainer.data.files.origins import PLACES
from ringleader.trainer.distributed.world import World
from ringleader.trainer.process.importing import load_tensorflow
from ringleader.trainer.process.rank import run_rank
from ringleader.trainer.process.start_variables import restart_with_variables
from ringleader.trainer.staging.refusals import explained

if TYPE_CHECKING:
    from ringleader.trainer.staging.node import Staging

# A rank's work takes its request, the config, the job's folder and the World. To end unfinished, it
# returns an Exit or raises Interrupted. A question's work takes the question alone, and returns the
# answer. None of them may import TensorFlow before it is called.
WORK: dict[Kind, Callable[..., Any]] = {
    Kind.TRAIN: work.train,
    Kind.EVALUATE: work.evaluate,
    Kind.PREDICT: work.predict,
    Kind.MEASURE: work.measure,
    Kind.EXAMINE: examining.examine,
    Kind.CHECK: checking.check,
    Kind.PARAMS: checking.check_params,
    Kind.EXPORT: work.export,
    Kind.PACK: work.pack,
}


def main(words: Sequence[str]) -> int:
    started = Started.read()
    try:
        request, config, overrides, run_dir = requests.parse([x for x in words if x != UNSTAGE])
        if isinstance(request, Question):
            _answer(request)
        loaded = _as_launched(config, overrides, run_dir, started)
        folder = RunFolder.at(run_dir or loaded.default_folder)
        if UNSTAGE in words:
            _staging(request, loaded, folder, started).remove()
            return Exit.FINISHED
        if request.kind is Kind.TRAIN:  # which alone may have been started with no launcher
            refuse_if_foreign(folder)
        folder.create()
    except UsageError as error:
        if started.rank == 0 or started.by_launcher:
            print(printable(f"error: {error}"), file=sys.stderr)
        return Exit.USAGE
    return _guarded(request, loaded, folder, started)


def forward(module: str) -> NoReturn:
    """For a released module, whose options are those of its request in protocol 1."""
    restart_with_variables()
    sys.exit(
        main([*sys.argv[1:], "--protocol=1", f"--request={requests.RELEASED_MODULES[module]}"])
    )


def _as_launched(
    config: str, overrides: Sequence[str], run_dir: str | None, started: Started
) -> Loaded:
    """The user's file lends errors its lines, but may have changed since the job was made."""
    if run_dir and TETHER in os.environ:
        copy = RunFolder.at(run_dir).job_config(job_of(started.launch))
        if copy.is_file():
            launched = load(copy)
            with suppress(UsageError):
                if (typed := load(config, overrides)).config == launched.config:
                    return typed
            return launched
    return load(config, overrides)


def _guarded(request: TrainerRequest, loaded: Loaded, folder: RunFolder, started: Started) -> int:
    config, policy = loaded.config, RankPolicy()
    if isinstance(request, CommandRequest):
        grace = config.resources.save_margin
        if isinstance(request, MeasureScriptRequest):
            policy = MeasuredScriptPolicy(folder, grace, config.watchdog.startup_timeout)
        else:
            policy = ProgramPolicy(folder, grace)
        rank_main = partial(_command, request, config, folder, place_alone())
    else:
        own_work = partial(_work, request, loaded, folder)
        rank_main = partial(run_rank, started=started, config=config, work=own_work)
    guard = Guard(folder, started, config.watchdog, policy, partial(explained, config))
    if request.kind is Kind.EXAMINE or not staged_names(config):
        return guard.run(rank_main)
    staging = _staging(request, loaded, folder, started)
    staging.hold()
    try:
        return guard.run(partial(staging.before, rank_main))
    finally:
        staging.after()


def _staging(
    request: TrainerRequest, loaded: Loaded, folder: RunFolder, started: Started
) -> "Staging":
    from ringleader.trainer.staging.node import Staging

    written = [request.out] if isinstance(request, PredictRequest) and request.out else []
    return Staging(loaded, folder, started, written)


def _command(
    request: CommandRequest,
    config: Config,
    folder: RunFolder,
    placement: Placement,
    heartbeat: Heartbeat,
) -> NoReturn:
    staged = {name: place.local for name, place in PLACES.items()}
    become_command(request, config, folder, placement, staged, heartbeat)


def _work(request: TrainerRequest, loaded: Loaded, folder: RunFolder, world: World) -> Exit:
    try:
        return WORK[request.kind](request, loaded, folder, world) or Exit.FINISHED
    except Interrupted:
        return Exit(world.highest(world.heartbeat.stop))


def _answer(question: Question[Any]) -> NoReturn:
    from ringleader.trainer.staging.alone import remove_unpacked

    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # a login node's GPU, or a running job's, is not ours
    try:
        load_tensorflow()
        answer = WORK[question.kind](question)
    except UsageError as error:
        answer = error
    except Exception as error:
        failure = as_failure(error, Heartbeat())
        answer = UsageError(f"{failure.cause}\n{failure.details}".rstrip())
    finally:
        remove_unpacked()
    if isinstance(answer, UsageError) and isinstance(question, CheckQuestion | ExportQuestion):
        with suppress(UsageError):
            config = load(question.source[0], question.source[1:]).config
            answer.args = (explained(config, str(answer)),)
    print(f"\n{as_line(answer)}", flush=True)
    os._exit(0)  # the interpreter's own exit would wait for input threads

"""Does a config's task import, build, read its data and give gradients? Nothing is trained."""

import math
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from ringleader.cluster.answers import CheckAnswer
from ringleader.cluster.guard.failures import summary
from ringleader.cluster.requests import CheckQuestion, ParamsQuestion
from ringleader.cluster.run.folder import RunFolder
from ringleader.configs.errors import UsageError
from ringleader.configs.loader import Loaded, expand_path, load
from ringleader.configs.staged import staged_names, staged_path
from ringleader.trainer import task_process
from ringleader.trainer.staging.refusals import refuse_unless_stageable

if TYPE_CHECKING:
    from ringleader.trainer.building.built_task import BuiltTask

_GPU_DRIVERS = ("libcuda.so", "libnvidia-ml", "libamdhip")
# `texts` and the probe for coupling compute, which may take a large model an hour on a login node.
_PROBE_SECONDS = 20
_LARGEST_TAR_BYTES = 100_000_000  # that is unpacked there


def check(question: CheckQuestion) -> CheckAnswer:
    found = CheckAnswer()
    if question.horovod:
        found.for_gpus = _horovod_is_for_gpus()
        if found.for_gpus is None:
            found.unchecked.append("the Horovod build, which needs a GPU driver to load")
    with _run_dir(question.run):
        _check_task(question, found)
    return found


def check_params(question: ParamsQuestion) -> CheckAnswer:
    from ringleader.trainer.building.loading import make_task

    for config, *overrides in question.sources:
        try:
            with _run_dir(None):
                make_task(load(config, overrides), with_paths=False)
        except UsageError as error:
            if question.partial and _missing_module(error):
                return CheckAnswer(["the params of the later points"])
            raise
    return CheckAnswer()


@contextmanager
def _run_dir(run: Path | None) -> Iterator[None]:
    """A task may write there as it is built, and a check must not begin a run's folder."""
    with TemporaryDirectory(prefix="ringleader-check-", ignore_cleanup_errors=True) as scratch:
        task_process.begin(run if run and RunFolder.at(run).is_run() else Path(scratch))
        try:
            yield
        finally:
            task_process.end()


def _check_task(question: CheckQuestion, found: CheckAnswer) -> None:
    from ringleader.trainer.building.built_task import BuiltTask
    from ringleader.trainer.building.coupling import coupling_warnings
    from ringleader.trainer.building.loading import make_task
    from ringleader.trainer.checkpoint.warm_start import warm_start
    from ringleader.trainer.tracing import graph

    loaded, partial = load(question.source[0], question.source[1:]), question.partial
    train, source = loaded.config.train, loaded.config.init_from
    unknown = _check_paths(loaded, question)
    try:
        if not unknown and (large := _large_tars(loaded)):
            found.unchecked.append(f"the task and its data, since only the job unpacks {large}")
            return
        if unknown:
            make_task(loaded, with_paths=False)
            found.unchecked.append(f"{', '.join(unknown)}, which only the job has, and so the data")
            return
        built = BuiltTask(loaded, rank=0, size=question.ranks, threads=1)
    except UsageError as error:
        if not (partial and (missing := _missing_module(error))):
            raise
        found.unchecked.append(f"the task ({summary(missing)})")
        return
    batch = built.first_batch()
    sums = graph(lambda x: built.gradients(x, built.update.objectives, False).sums)
    sums.get_concrete_function(built.feed.spec(len(built.own)) if built.feed.pads else batch)
    starts = not (question.run and RunFolder.at(question.run).checkpoint_steps())
    if source and starts and _only_in_job(source.path, question):
        found.unchecked.append("init_from, which only the job has")
    elif starts:
        warm_start(loaded, built.state, built.inventory, print)

    weights = built.inventory.weights.values()
    found.parameters = sum(math.prod(weight.shape) for weight in weights if weight.trainable)
    found.examples, found.warnings = built.examples, built.warnings
    coupled, untried = coupling_warnings(built, _PROBE_SECONDS)
    found.warnings += coupled
    if untried:
        found.unchecked.append(f"whether the loss couples examples ({untried})")
    if train.length.unit != "seconds":
        per_epoch = Fraction(built.examples["train"], train.batch_size)
        found.steps = math.ceil(train.length.in_steps(per_epoch))
    _check_hooks(built, loaded, found)


def _check_hooks(built: "BuiltTask", loaded: Loaded, found: CheckAnswer) -> None:
    """Pictures are traced, and texts are made. It comes last, as a slow `texts` is left running."""
    from ringleader.trainer.actions.samples import EXAMPLES, Samples
    from ringleader.trainer.task import misfit_hooks
    from ringleader.trainer.tracking.task_hooks import Guarded

    found.warnings += misfit_hooks(built.task)
    if not loaded.config.log.pictures:
        return
    samples = Samples(built, EXAMPLES)
    if samples.has_pictures:
        _ = samples.traced
    if samples.has_texts:
        texts = Guarded("texts", found.warnings.append)
        if not wait(
            [ThreadPoolExecutor(1).submit(texts.call, 0, samples.texts)], _PROBE_SECONDS
        ).done:
            found.unchecked.append("texts(), which takes too long here")


def _missing_module(error: BaseException | None) -> ModuleNotFoundError | None:
    """The one behind the error, perhaps by way of a library's own ImportError."""
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__context__
    return error


def _horovod_is_for_gpus() -> bool | None:
    """None if that cannot be seen on this host."""
    from ringleader.trainer.distributed.collectives import built_with

    try:
        built = built_with()
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        if any(driver in reason for driver in _GPU_DRIVERS):
            return None
        raise UsageError(
            f"Horovod does not load in {sys.executable}: {reason}\n"
            "Run `ringleader setup` in that environment, or load the site's Horovod module."
        ) from None
    if not built["mpi"]:
        raise UsageError("this Horovod was built without MPI; run `ringleader setup --force`")
    return built["gpus"]


def _check_paths(loaded: Loaded, question: CheckQuestion) -> list[str]:
    """The paths that cannot be looked at here."""
    unknown, written = [], [question.run] if question.run else []
    for name, text in loaded.config.paths.items():
        with suppress(KeyError):
            text = str(staged_path(loaded.config, name).source).replace("$", "$$")
        if _only_in_job(text, question):
            unknown.append(f"paths.{name}")
            continue
        with suppress(KeyError):  # making the task reports the variable
            if name in staged_names(loaded.config):
                refuse_unless_stageable(loaded, staged_path(loaded.config, name), written)
            elif not (path := expand_path(text)).exists():
                message = f"{os.path.abspath(path)} does not exist"
                raise loaded.document.error(("paths", name), message)
    return unknown


def _large_tars(loaded: Loaded) -> str:
    large = []
    for name in staged_names(loaded.config):
        with suppress(KeyError):
            staged = staged_path(loaded.config, name)
            if staged.is_tar and staged.source.stat().st_size > _LARGEST_TAR_BYTES:
                large.append(f"paths.{name}")
    return " and ".join(large)


def _only_in_job(text: str, question: CheckQuestion) -> bool:
    try:
        path = expand_path(text)
    except KeyError as error:
        return question.partial or str(error.args[0]).startswith("SLURM_")
    if any(path.resolve().is_relative_to(run.resolve()) for run in question.unfinished):
        return True
    return question.partial and not path.exists()

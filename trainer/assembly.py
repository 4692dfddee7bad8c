"""From a config to everything that the loop drives."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial

from ringleader.configs.amendable import with_mathematics
from ringleader.configs.loader import Loaded
from ringleader.configs.schema import Train
from ringleader.trainer import task_process
from ringleader.trainer.actions.evaluator import Evaluator
from ringleader.trainer.actions.profiling import Profiler
from ringleader.trainer.actions.summaries import Summaries
from ringleader.trainer.actions.table import periodic_actions
from ringleader.trainer.attempt import begin_attempt
from ringleader.trainer.building import fingerprints, sampling
from ringleader.trainer.building.coupling import coupling_warnings
from ringleader.trainer.building.culprits import Culprits
from ringleader.trainer.building.on_ranks import build_on_ranks, make_step, training_batches
from ringleader.trainer.checkpoint.warm_start import warm_start
from ringleader.trainer.claim import Claim
from ringleader.trainer.control.progress import TrainingProgress
from ringleader.trainer.distributed.replicas import broadcast
from ringleader.trainer.loop import Training
from ringleader.trainer.process.runtime import Runtime
from ringleader.trainer.task import hook, misfit_hooks
from ringleader.trainer.tracking.facts import attempt_facts
from ringleader.trainer.tracking.task_hooks import TaskHooks
from ringleader.trainer.tracking.tensorboard.board import TensorBoard


def assemble(loaded: Loaded, runtime: Runtime, claim: Claim) -> Training:
    """A collective."""
    config = loaded.config
    task_process.begin(claim.folder.path)
    # A score may depend on the batch size, and must still compare with those before an amendment.
    begun = with_mathematics(config, claim.earlier.stage.course.begun)
    scored = replace(loaded, config=config.model_copy(update={"train": begun.train}))
    built = build_on_ranks(loaded, runtime, claim.warn, scored)
    for text in misfit_hooks(built.task):
        claim.warn(text)
    for text in built.notes:
        claim.say(text)
    unsaved = built.fingerprints()
    fingerprints.check_ranks(runtime.world.all_gather(unsaved))
    drawn = built.sampling
    sampling.check_ranks(runtime.world.all_gather(drawn))
    # An earlier attempt on as many ranks has said all this, and the others would wait meanwhile.
    splits_anew = built.accumulates or (runtime.world.size > 1 and claim.earlier.threads is None)
    if splits_anew and (claim.owner or built.synchronised):
        with runtime.collectives.named("coupling"):
            coupled, _ = coupling_warnings(built)
        for text in coupled:
            claim.warn(text)
    claim.xla_cache.open()
    step = make_step(config, built, runtime, claim.earlier.xla, claim.warn)
    if step.plan.xla:
        for scorer in (*built.splits.validation.values(), *built.splits.test.values()):
            scorer.use_xla(claim.warn)
    load_other = partial(warm_start, loaded, built.state, built.inventory, claim.say)
    start = claim.restore(built.state, built.examples, load_other)
    fingerprints.check_saved(unsaved, start.manifest.values)
    saved = start.manifest
    if start.resumed:
        sampling.check_saved(claim.folder, saved.values.get(sampling.KEY, {}), drawn)
    built.task.step.assign(saved.step)
    lasting = built.feed.order.continue_from(saved.values if start.resumed else None)
    lasting |= {key: x for key, x in ((fingerprints.KEY, unsaved), (sampling.KEY, drawn)) if x}

    board = TensorBoard(claim.folder, claim.earlier.tables, claim.writers)
    summaries = Summaries(built, step, board, claim, not (start.resumed and saved.step))
    on_record, on_end = (hook(built.task, name) for name in ("on_record", "on_end"))
    hooks = TaskHooks(on_record, on_end, config, runtime.world.heartbeat, claim.writers)
    evaluator = Evaluator(built.splits, built.update.average)
    actions = periodic_actions(config, built.splits, summaries, evaluator)
    examples = built.examples["train"]
    controller = begin_attempt(
        claim,
        start,
        built.state,
        partial(broadcast, runtime.collectives),
        actions,
        lambda steps: Fraction(claim.examples_at(steps), examples),
        attempt_facts(config, runtime, step.plan.xla),
        [board, hooks],
        lasting,
        Culprits(built, runtime.world, saved).of_step,
    )
    if claim.earlier.stage.until is None and _ends_idle(
        config.train, controller.progress, examples
    ):
        claim.warn(
            f"the learning rate is 0 after the schedule's span of {config.train.schedule.span}, "
            f"so the rest of train.length ({config.train.length}) learns nothing; lengthen "
            "train.schedule.span, with `resume --amend` if the run has begun"
        )
    batches = training_batches(built, runtime, saved.position, saved.step, controller.tolerance)
    controller.speedometer.input_wait.avoidable = not built.feed.only_copies
    profiler = Profiler(config.log.profile, runtime.collectives)

    def keep_what_a_pause_changed() -> None:
        """Scoring and pictures may assign to variables too."""
        controller.broadcast(built.state.unreplicated())
        with controller.lock:
            step.commit.renew()

    controller.after_pause.append(keep_what_a_pause_changed)
    controller.early_stopping.drive(built.plateaus, controller.progress)
    step.epochs_at = controller.progress.epochs_at
    step.commit.tolerated = controller.tolerance.non_finite_left
    return Training(
        controller,
        batches,
        step,
        actions,
        step.commit.completed,
        profiler.follow,
        evaluator.final_test,
    )


def _ends_idle(train: Train, progress: TrainingProgress, examples: int) -> bool:
    """Whether its last step has a rate of 0. Of a length in time, only the next step is known."""
    left = 1
    if train.length.unit != "seconds":
        steps = train.length.in_steps(Fraction(examples, train.batch_size))
        left = math.ceil((1 - progress.measure(train.length)) * steps)
    last = progress.step + left - 1
    return left > 0 and train.is_spent(last, progress.epochs_at(last))

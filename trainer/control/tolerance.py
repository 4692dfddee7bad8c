"""What a run has got past, against the allowances in `tolerate`. Every rank holds it alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ringleader.cluster.guard.failures import RunFailure
from ringleader.configs.schema import Tolerate
from ringleader.trainer.data.faults import BadExample, bad_example_advice
from ringleader.trainer.distributed.world import World

_BAD_EXAMPLES, _NON_FINITE_STEPS = "bad_examples", "non_finite_steps"  # among a manifest's values


@dataclass(frozen=True)
class SkippedStep:
    step: int
    problem: str  # what was not finite
    culprits: Sequence[str] = ()  # the examples that each make it so


# A collective, which is given the bad examples of this rank's share of a batch.
PassOver = Callable[[Sequence[BadExample]], None]
# A collective: the examples to blame for a step that was not finite.
Probe = Callable[[int], list[str]]
Listing = Callable[[Sequence[BadExample], Sequence[SkippedStep]], None]


class Tolerance:
    def __init__(
        self,
        allowed: Tolerate,
        world: World,
        values: Mapping[str, Any],
        warn: Callable[[str], None],
        listing: Listing = lambda *_: None,
        probe: Probe | None = None,
    ) -> None:
        """`values` are the saved manifest's. `listing` is given all entries after each change."""
        self._allowed, self._world = allowed, world
        self._warn, self._listing, self._probe = warn, listing, probe
        # Replaced and never changed, since another thread may ask for the `state`.
        self._examples = tuple(BadExample(**saved) for saved in values.get(_BAD_EXAMPLES, ()))
        self._steps = tuple(SkippedStep(**saved) for saved in values.get(_NON_FINITE_STEPS, ()))
        self._known = {(example.split, example.item) for example in self._examples}
        listing(self._examples, self._steps)

    @property
    def non_finite_left(self) -> int:
        return max(self._allowed.non_finite_steps - len(self._steps), 0)

    def state(self, step: int) -> dict[str, Any]:
        """For the manifest of a checkpoint after this step. Any thread may ask."""
        state = {
            _BAD_EXAMPLES: [asdict(x) for x in self._examples if x.step <= step],
            _NON_FINITE_STEPS: [asdict(x) for x in self._steps if x.step <= step],
        }
        return {key: entries for key, entries in state.items() if entries}

    def pass_over(self, step: int, own: Sequence[BadExample]) -> None:
        """Count the bad examples of a batch before it is used, or fail on every rank.

        With an allowance, a collective. Without one, reading has raised and there are none.
        """
        allowance = self._allowed.bad_examples
        if not (allowance and self._world.highest(len(own))):
            return
        new: dict[tuple[str, int], BadExample] = {}
        for rank, theirs in enumerate(self._world.all_gather(own)):
            for example in theirs:
                if (key := (example.split, example.item)) in self._known or key in new:
                    continue
                if len(self._known) + len(new) >= allowance:
                    cause = f"{_named(example)}; {bad_example_advice(allowance)}"
                    raise RunFailure("data", cause, rank)
                new[key] = replace(example, step=step)
        for key, example in new.items():
            self._known.add(key)
            self._warn(
                f"passing over a bad example of the {example.split} data ({len(self._known)} of "
                f"{allowance} in tolerate.bad_examples): {_named(example)}"
            )
        if new:
            self._examples += tuple(new.values())
            self._listing(self._examples, self._steps)

    def may_skip(self, step: int, problem: str) -> bool:
        """Count a step that was not finite, if the allowance has room. Then `explain` it."""
        if not self.non_finite_left:
            return False
        self._steps += (SkippedStep(step, problem),)
        return True

    def explain(self, step: int) -> str:
        """A collective: find the examples to blame, and list the step if it was skipped.

        Returns the end of the verdict, for a step that was not.
        """
        culprits = self._probe(step) if self._probe else []
        blame = f"; it comes from {' and '.join(culprits)}" if culprits else ""
        allowance = self._allowed.non_finite_steps
        if self._steps and (last := self._steps[-1]).step == step:
            self._steps = (*self._steps[:-1], replace(last, culprits=culprits))
            self._warn(
                f"skipped step {step} ({len(self._steps)} of {allowance} in "
                f"tolerate.non_finite_steps): {last.problem} is not finite{blame}"
            )
            self._listing(self._examples, self._steps)
        return f"{blame}; to skip such steps, raise tolerate.non_finite_steps (now {allowance})"


def _named(example: BadExample) -> str:
    return example.cause if example.name in example.cause else f"{example.name}: {example.cause}"

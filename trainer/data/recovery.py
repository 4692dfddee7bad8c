"""Going on after a batch has failed, whatever its source and whether a read or a map raised.

Its examples are made again one by one. A passing I/O error is waited out, and a bad example gives
its place to a stand-in. Neither depends on the batch, so any rank count gets the same examples.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from ringleader.cluster.guard.failures import RunFailure
from ringleader.configs.errors import WorkError
from ringleader.trainer.data.faults import (
    Fault,
    bad_example,
    bad_example_advice,
    is_examples_own,
    with_remark,
)
from ringleader.trainer.data.order import Order, Positions
from ringleader.trainer.data.retrying import Retry, passing_error, retried
from ringleader.trainer.data.sources.source import Nest, Source

# Gives a batch for each array of so many positions, until one fails. With a salt other than 0,
# the source gets other seeds.
Attempt = Callable[[Iterable[Positions], int, int], Iterator[Nest]]
# The stored items of the example at a position, by number and name.
Members = Callable[[int, int], list[tuple[int, str]]]

STAND_INS = 32  # when as many fail in a row, the fault is hardly the examples'
_OTHER_PARTNERS = 3


@dataclass(frozen=True)
class Recovery:
    attempt: Attempt
    members: Members
    order: Order
    split: str
    allowance: int | None  # tolerate.bad_examples, or None where that does not apply
    join: Callable[[list[Nest]], Nest]  # makes one batch of several

    def batches(
        self, plan: Iterable[Positions], size: int
    ) -> Iterator[tuple[Positions, Nest, list[Fault]]]:
        pending = _Pending(plan)
        while True:
            try:
                for batch in self.attempt(pending.all(), size, 0):
                    yield pending.pop(), batch, []
                return
            except (RunFailure, WorkError):
                raise
            except Exception as error:
                failure = error  # dealt with outside, or later errors would seem to come from it
            positions = pending.pop()
            yield positions, *self._mended(positions, failure)

    def _mended(self, positions: Positions, failure: Exception) -> tuple[Nest, list[Fault]]:
        examples, faults = self._one_by_one(positions, failure)
        batch = self.join(examples)
        if not (faults or passing_error(failure)):  # it is no example's, since it came only once
            raise failure
        return batch, faults

    def _one_by_one(
        self, positions: Positions, failure: Exception
    ) -> tuple[list[Nest], list[Fault]]:
        examples, faults, retry = list[Nest](), list[Fault](), Retry()
        if passing_error(failure):
            retry.wait(failure, f"the {self.split} data")
        while len(examples) < len(positions):
            try:
                for example in self.attempt(positions[len(examples) :, None], 1, 0):
                    examples.append(example)
                    retry = Retry()
                break
            except Exception as error:
                failure = error
            position = int(positions[len(examples)])
            if passing_error(failure):
                retry.wait(failure, self.members(position, 0)[0][1])
                continue
            refuse_unless_tolerated(failure, self.allowance)
            stand_in, example = self._stand_in(position, failure)
            blamed = bad_example(self.split, *self._blamed(position), failure)
            faults.append(Fault(len(examples), stand_in, blamed, failure))
            examples.append(example)
            retry = Retry()
        return examples, faults

    def _stand_in(self, position: int, failure: Exception) -> tuple[int, Nest]:
        for number in range(1, STAND_INS + 1):
            if found := self._tried(other := self.order.stand_in(position, number), 0):
                return other, found[0]
        raise without_stand_in(failure)

    def _blamed(self, position: int) -> tuple[int, str]:
        """Of a pair it is the second item, if the first does well with another."""
        first, *partners = self.members(position, 0)
        salts = range(1, _OTHER_PARTNERS + 1)
        return partners[-1] if partners and any(self._tried(position, x) for x in salts) else first

    def _tried(self, position: int, salt: int) -> list[Nest]:
        """The example, or nothing if it is bad."""
        attempt = partial(self.attempt, [np.array([position])], 1, salt)
        try:
            return retried(lambda: list(attempt()), f"the {self.split} data")
        except Exception as error:
            if is_examples_own(error):
                return []
            raise


def first_readable(
    source: Source, order: Order, title: str, allowance: int | None
) -> tuple[int, Nest]:
    """The first item that can be read, and its layout, which all others must have."""
    failures = []
    for number in range(STAND_INS + 1):
        index = np.array([order.stand_in(0, number)])
        read = partial(source.read, index, order.seeds(index))
        try:
            return int(index[0]), source.layout(retried(read, title))
        except Exception as error:
            failures.append(error)
        refuse_unless_tolerated(failures[-1], allowance)
    raise without_stand_in(failures[0])


def refuse_unless_tolerated(failure: Exception, allowance: int | None) -> None:
    if allowance is None or not is_examples_own(failure):
        raise failure
    if not allowance:
        raise with_remark(failure, bad_example_advice(allowance))


def without_stand_in(failure: Exception) -> Exception:
    return with_remark(failure, f"the {STAND_INS} examples that were tried in its place fail too")


class _Pending:
    """A plan's batches that have yet to be delivered. Each attempt reads ahead in its thread."""

    def __init__(self, plan: Iterable[Positions]) -> None:
        self._plan, self._lock = iter(plan), threading.Lock()
        self._drawn: dict[int, Positions | None] = {}
        self._delivered = 0

    def all(self) -> Iterator[Positions]:
        for number in count(self._delivered):
            if (positions := self._get(number)) is None:
                return
            yield positions

    def pop(self) -> Positions:
        positions = self._get(self._delivered)
        assert positions is not None
        self._delivered += 1
        del self._drawn[self._delivered - 1]
        return positions

    def _get(self, number: int) -> Positions | None:
        if (positions := self._drawn.get(number)) is not None:
            return positions
        with self._lock:
            if number >= self._delivered and number not in self._drawn:
                self._drawn[number] = next(self._plan, None)
            return self._drawn.get(number)

"""Ranks whose data ends unevenly still take the same number of steps.

They meet before a step to say what each has for it. Or, if nothing unusual is coming, each has read
its batch ahead and sent a forecast along with the gradients of the step before.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import keras
import numpy as np

from ringleader.configs.errors import ApiError
from ringleader.trainer.control.stopping import Ballot
from ringleader.trainer.keras_adapter.checks.agreement import Note
from ringleader.trainer.keras_adapter.checks.fingerprint import fingerprint
from ringleader.trainer.keras_adapter.session import Session

Shapes = tuple[tuple[int | None, ...], ...]  # of a batch's leaves


@dataclass(frozen=True)
class GlobalBatch:
    """One step's examples on all ranks, and this rank's part of them."""

    local: Any
    own: int  # examples; none if this rank's data has ended and the batch only stands in
    by_rank: Sequence[int]
    input_seconds: float
    compiles: bool  # it may, since some rank's batch has shapes that are new to it

    @property
    def total(self) -> int:
        return sum(self.by_rank)


class _Announcement(NamedTuple):
    """What a rank says before each step."""

    examples: int = 0
    empty_handed: bool = False
    new_shapes: bool = False
    quits: bool = False
    ballot: Sequence[float] = ()
    notes: Sequence[Note] = ()


class _Read(NamedTuple):
    batch: Any  # None after the last
    shapes: Shapes
    seconds: float

    @property
    def examples(self) -> int:
        return 0 if self.batch is None else _examples(self.shapes)


def no_forecast(ranks: int) -> np.ndarray:
    """A forecast has each rank's examples, and a ballot. A zero for examples asks to meet."""
    return np.zeros(ranks + len(Ballot._fields), np.float32)


class Voter(Protocol):
    def ballot(self) -> np.ndarray: ...
    def count(self, ballots: np.ndarray) -> None: ...


class Lockstep:
    """Batches until every rank's have ended. One that ends early repeats its last, at no weight."""

    def __init__(
        self, session: Session, batches: Iterable[Any], training: bool, shapes: set[Any]
    ) -> None:
        """`shapes` are those of the batches that the same step has had; this adds to them."""
        self.voter: Voter | None = None  # its vote rides along
        self.ended = False
        self.cut_short = False
        self._session = session
        shaped = ((batch, _shapes(batch)) for batch in batches)
        self._batches = ((batch, shapes) for batch, shapes in shaped if _examples(shapes))
        self._training = training
        self._shapes = shapes
        self._last: Any = None
        self._ahead: _Read | Exception | None = None
        self._agreed: list[int] | None = None  # the next step's examples, by rank

    @property
    def is_committed(self) -> bool:
        """Whether the other ranks will take the next step without asking."""
        return self._agreed is not None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> GlobalBatch:
        if self.ended:
            raise StopIteration
        session, first = self._session, not self._shapes
        read, self._ahead = self._read() if self._ahead is None else self._ahead, None
        if isinstance(read, Exception):
            session.world.heartbeat.beat("reading its input")
            raise read
        batch, own, seconds = read.batch, read.examples, read.seconds
        self._last = self._last if batch is None else batch
        if by_rank := self._agreed:
            self._agreed = None
            session.averager.weigh(own / sum(by_rank))
            return GlobalBatch(batch, own, by_rank, seconds, compiles=False)
        heard = self._announce(_Announcement(own, self._last is None, self._has_new_shapes()))
        by_rank = [each.examples for each in heard]
        self.cut_short = any(each.quits for each in heard)
        if self.cut_short or not any(by_rank):
            self._end()
            raise StopIteration
        if any(each.empty_handed for each in heard):
            self._borrow(next(rank for rank, each in enumerate(heard) if each.examples))
        if first and self._training and session.world.size > 1:
            self._warn_of_overlap(batch)
        session.averager.weigh(own / sum(by_rank))
        compiles = any(each.new_shapes for each in heard)
        return GlobalBatch(self._last, own, by_rank, seconds, compiles)

    def forecast(self, ordinary: bool) -> np.ndarray:
        """For a step to sum over the ranks. Unless it is `ordinary`, they will meet after it."""
        world = self._session.world
        forecast = no_forecast(world.size)
        if ordinary:
            try:
                self._ahead = read = self._read()
            except Exception as error:  # it belongs to the next step
                self._ahead = error
            else:
                if read.shapes in self._shapes and not self._session.agreement.has_notes:
                    forecast[world.rank] = read.examples
        if self.voter:
            forecast[world.size :] = self.voter.ballot()
        return forecast

    def hear(self, summed: np.ndarray) -> None:
        """Take in the sum of the ranks' forecasts."""
        size = self._session.world.size
        if all(by_rank := list(map(int, summed[:size].tolist()))):
            self._agreed = by_rank
            if self.voter:
                self.voter.count(summed[size:])

    def quit(self) -> None:
        """End here, and have the other ranks end too."""
        if not self.ended:
            self._announce(_Announcement(quits=True))
            self._end()

    def _read(self) -> _Read:
        asked = time.monotonic()
        self._session.world.heartbeat.beat("reading its input", patient=self._last is None)
        batch, shapes = next(self._batches, (None, ()))
        return _Read(batch, shapes, time.monotonic() - asked)

    def _announce(self, own: _Announcement) -> list[_Announcement]:
        purpose = "training" if self._training else "evaluating"
        ballot = self.voter.ballot().tolist() if self.voter else ()
        own = own._replace(ballot=ballot, notes=self._session.agreement.take())
        heard = self._session.rendezvous.all_gather(purpose, own)
        self._session.compare([each.notes for each in heard])
        if self.voter:
            self.voter.count(np.sum([each.ballot for each in heard], 0))
        return heard

    def _end(self) -> None:
        self.ended = True
        self._session.averager.weigh(None)

    def _has_new_shapes(self) -> bool:
        known = len(self._shapes)
        if self._last is not None:
            self._shapes.add(_shapes(self._last))
        return len(self._shapes) > known

    def _borrow(self, lender: int) -> None:
        """A rank without any batch must still run the step, for the collectives in it."""
        world = self._session.world
        lent = world.all_gather(self._last if world.rank == lender else None)[lender]
        self._last = lent if self._last is None else self._last
        self._has_new_shapes()

    def _warn_of_overlap(self, batch: Any) -> None:
        session = self._session
        digests = session.world.all_gather(None if batch is None else fingerprint(batch))
        firsts: dict[int, int] = {}
        for rank, digest in enumerate(digests):
            if digest is not None and firsts.setdefault(digest, rank) != rank:
                session.warn(
                    f"ranks {firsts[digest]} and {rank} were given the same first batch, so they "
                    "repeat each other's work; pass the data through trainer.shard"
                )
                break


def _shape(leaf: Any) -> tuple[int | None, ...]:
    return tuple(getattr(leaf, "shape", ()))


def _shapes(batch: Any) -> Shapes:
    return tuple(map(_shape, keras.tree.flatten(batch)))


def _examples(shapes: Shapes) -> int:
    for shape in filter(None, shapes):
        return shape[0] or 0
    raise ApiError("a batch must hold arrays or tensors with one row for each example")

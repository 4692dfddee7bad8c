"""Ranks whose data ends unevenly still take the same number of steps."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import keras
import numpy as np

from ringleader.configs.errors import ApiError
from ringleader.trainer.keras_adapter.checks.agreement import Note
from ringleader.trainer.keras_adapter.checks.fingerprint import fingerprint
from ringleader.trainer.keras_adapter.session import Session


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
        self._batches = (batch for batch in batches if _examples(batch))
        self._training = training
        self._shapes = shapes
        self._last: Any = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> GlobalBatch:
        if self.ended:
            raise StopIteration
        session, heartbeat, asked = self._session, self._session.world.heartbeat, time.monotonic()
        heartbeat.beat("reading its input", patient=self._last is None)
        batch, first = next(self._batches, None), not self._shapes
        seconds, own = time.monotonic() - asked, 0 if batch is None else _examples(batch)
        self._last = self._last if batch is None else batch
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

    def quit(self) -> None:
        """End here, and have the other ranks end too."""
        if not self.ended:
            self._announce(_Announcement(quits=True))
            self._end()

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
            self._shapes.add(tuple(map(_shape, keras.tree.flatten(self._last))))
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


def _examples(batch: Any) -> int:
    for shape in filter(None, map(_shape, keras.tree.flatten(batch))):
        return shape[0] or 0
    raise ApiError("a batch must hold arrays or tensors with one row for each example")

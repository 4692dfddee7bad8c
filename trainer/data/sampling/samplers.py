"""Which stored item each draw of training takes, as a function of the draw's number.

Runs resume by position, so changing anything here changes the meaning of saved checkpoints.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np
import xxhash

from ringleader.configs.errors import ApiError
from ringleader.trainer.data.order import Order, Positions
from ringleader.trainer.data.sampling.interleaving import Interleaving

Draw = Callable[[Positions], Positions]  # from the numbers of draws to their items


class Sampler(ABC):
    items: int  # that are stored
    count: int  # of draws in an epoch
    method = ""  # of Data, which made it
    reweights = True  # so a mean over its draws is not the mean over its items
    mixes = False

    @abstractmethod
    def draws(self, seed: int, batch: int) -> Draw:
        """`batch` is the number of draws in a global batch."""

    @abstractmethod
    def facts(self) -> str:
        """Short, and different if the draws are."""

    def within(self, chosen: Positions) -> tuple[Fraction, "Sampler"]:
        """The share of the draws that these sorted items get, and a sampler of them alone."""
        raise ApiError(f"Data.{self.method} applies only once")

    def stand_in(self, draw: int, attempt: int, batch: int) -> int | None:
        """The draw to try in place of a bad one, if not any will do."""
        return None


class Shuffled(Sampler):
    """Each item once in an epoch."""

    reweights = False

    def __init__(self, items: int) -> None:
        self.items = self.count = items

    def draws(self, seed: int, batch: int) -> Draw:
        return Order(self.items, 1, seed, "", True).items

    def facts(self) -> str:
        return f"{self.items} items"

    def within(self, chosen: Positions) -> tuple[Fraction, Sampler]:
        return Fraction(len(chosen), self.items), Shuffled(len(chosen))


class Weighted(Sampler):
    """Stratified sampling: the items are laid along a line, each as long as its weight.

    An epoch cuts the line into equal strata, and takes a new random point from each.
    """

    def __init__(self, items: int, weights: Callable[[], np.ndarray], method: str) -> None:
        """The `weights` are asked for only once the task is built."""
        self.items = self.count = items
        self._given, self.method = weights, method

    @cached_property
    def _weights(self) -> np.ndarray:
        """Rounded, since another processor may compute their last bits otherwise."""
        weights = self._given()
        return np.asarray(weights / weights.max(), np.float32)

    @cached_property
    def _line(self) -> tuple[Positions, np.ndarray]:
        """Equal weights lie side by side, so that a class gets its share in every epoch."""
        items = np.argsort(self._weights, kind="stable")
        return items, np.cumsum(self._weights[items], dtype=np.float64)

    def draws(self, seed: int, batch: int) -> Draw:
        strata = Order(self.count, 1, seed, "strata", True)

        def draw(numbers: Positions) -> Positions:
            items, ends = self._line
            within = strata.seeds(numbers)[:, 0] / 2**31
            points = (strata.items(numbers) + within) * (ends[-1] / self.count)
            return np.asarray(items[np.searchsorted(ends[:-1], points, "right")])

        return draw

    def facts(self) -> str:
        return f"{self.items} items with the weights {_digest(self._weights)}"

    def within(self, chosen: Positions) -> tuple[Fraction, Sampler]:
        own = self._weights[chosen]
        share = Fraction(math.fsum(own)) / Fraction(self._line[1][-1])
        return share, Weighted(len(own), lambda: own, self.method)


class Mixture(Sampler):
    """Of sets that are stored one after another. Each goes on from where its last draw was."""

    method, mixes = "mix", True

    def __init__(self, sets: Sequence[Sampler], weights: Sequence[Fraction], count: int) -> None:
        self._sets, self._weights, self.count = sets, weights, count
        self._starts = np.cumsum([0, *(each.items for each in sets)])
        self.items = int(self._starts[-1])
        by_size = {weight / max(x.items, 1) for weight, x in zip(weights, sets, strict=True)}
        self.reweights = len(by_size) > 1 or count != self.items or any(x.reweights for x in sets)

    def draws(self, seed: int, batch: int) -> Draw:
        drawn = [number for number, weight in enumerate(self._weights) if weight]
        turns = Interleaving([self._weights[number] for number in drawn], self.count, seed)
        draws = [self._sets[number].draws(_folded(seed, number), batch) for number in drawn]

        def draw(numbers: Positions) -> Positions:
            parts, before = turns(numbers)
            starts: Positions = self._starts[drawn][parts]
            return starts + _each_from_its_part(draws, parts, before)

        return draw

    def facts(self) -> str:
        total = sum(self._weights)
        pairs = zip(self._weights, self._sets, strict=True)
        parts = (f"{float(weight / total):.6g} from {each.facts()}" for weight, each in pairs)
        return f"{self.count} draws ({', '.join(parts)})"

    def within(self, chosen: Positions) -> tuple[Fraction, Sampler]:
        pieces = np.split(chosen, np.searchsorted(chosen, self._starts[1:-1]))
        sets, weights = [], []
        for number, piece in enumerate(pieces):
            share, own = self._sets[number].within(piece - self._starts[number])
            sets.append(own)
            weights.append(share * self._weights[number])
        return Fraction(sum(weights), sum(self._weights)), Mixture(sets, weights, len(chosen))


class Bucketed(Sampler):
    """Buckets take turns by whole batches, and each goes on from where its last batch ended.

    So every item is drawn as often as it would be without them.
    """

    method = "bucketed"

    def __init__(self, inner: Sampler, buckets: Positions) -> None:
        self._inner, self._buckets = inner, buckets
        self.items, self.count, self.reweights = inner.items, inner.count, inner.reweights
        self.mixes = inner.mixes

    @cached_property
    def _parts(self) -> list[tuple[Positions, Fraction, Sampler]]:
        members = (np.flatnonzero(self._buckets == number) for number in np.unique(self._buckets))
        parts = ((items, *self._inner.within(items)) for items in members)
        return [part for part in parts if part[1]]

    @property
    def smallest(self) -> int:
        return min(len(items) for items, _, _ in self._parts)

    def draws(self, seed: int, batch: int) -> Draw:
        def of_bucket(number: int) -> Draw:
            items, _, sampler = self._parts[number]
            own = sampler.draws(_folded(seed, number), batch)
            return lambda numbers: items[own(numbers)]

        shares = [share for _, share, _ in self._parts]
        turns = Interleaving(shares, math.ceil(self.count / batch), seed)
        draws = list(map(of_bucket, range(len(shares))))

        def draw(numbers: Positions) -> Positions:
            parts, before = turns(numbers // batch)
            return _each_from_its_part(draws, parts, before * batch + numbers % batch)

        return draw

    def facts(self) -> str:
        return f"{self._inner.facts()} in the buckets {_digest(self._buckets)}"

    def stand_in(self, draw: int, attempt: int, batch: int) -> int | None:
        """The rest of its batch is of its bucket."""
        return draw - draw % batch + (draw + attempt) % batch if attempt < batch else None


class SampledOrder(Order):
    def __init__(
        self, sampler: Sampler, copies: int, seed: int, split: str, batch_size: int
    ) -> None:
        super().__init__(sampler.count, copies, seed, split, True)
        if isinstance(sampler, Bucketed) and batch_size % copies:
            raise ApiError(
                f"with Data.bucketed, train.batch_size ({batch_size}) must be a multiple of the "
                f"count of Data.expand ({copies}), since an item's copies share a batch"
            )
        self._sampler, self._batch = sampler, max(batch_size // copies, 1)

    @cached_property
    def _draw(self) -> Draw:
        return self._sampler.draws(self._seed, self._batch)

    def items(self, positions: Positions) -> Positions:
        return self._draw(positions // self._copies)

    def stand_in(self, position: int, attempt: int) -> int:
        draw, copy = divmod(position, self._copies)
        other = self._sampler.stand_in(draw, attempt, self._batch)
        return super().stand_in(position, attempt) if other is None else other * self._copies + copy


def _each_from_its_part(draws: Sequence[Draw], parts: Positions, numbers: Positions) -> Positions:
    items = np.empty_like(numbers)
    for part in np.unique(parts):
        items[parts == part] = draws[part](numbers[parts == part])
    return items


def _folded(seed: int, part: int) -> int:
    return int(np.random.SeedSequence([seed, part]).generate_state(1)[0])


def _digest(array: np.ndarray) -> str:
    return xxhash.xxh3_64_hexdigest(array.tobytes())

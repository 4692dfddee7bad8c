"""Which stored weight goes into which of the task's."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from ringleader.configs.errors import UsageError
from ringleader.configs.init_from import InitFrom
from ringleader.configs.reading.document import Document
from ringleader.trainer.checkpoint.formats.own import CheckpointReader
from ringleader.trainer.checkpoint.formats.patterns import (
    matching,
    outline,
    renamed,
    select,
    wildcards,
)
from ringleader.trainer.checkpoint.formats.source import WeightSource
from ringleader.trainer.checkpoint.naming import Inventory
from ringleader.trainer.compat.keras_internals import raw


@dataclass(frozen=True)
class Pairing:
    settings: InitFrom
    document: Document
    stored: WeightSource
    inventory: Inventory

    def pairs(self) -> dict[str, str]:
        """The stored name for each of the task's weights that is to be loaded."""
        settings, weights = self.settings, self.inventory.weights
        targets = self._renamed()
        if not isinstance(self.stored, CheckpointReader):
            targets |= self._placed(targets)
        names = dict.fromkeys([*weights, *targets.values()])
        wanted = select(self.document, ("init_from", "include"), settings.include, names) or set(
            names
        )
        wanted -= select(self.document, ("init_from", "exclude"), settings.exclude, names)

        pairs: dict[str, str] = {}
        for source, target in targets.items():
            if target in wanted and target in weights:
                if target in pairs:
                    message = f"{pairs[target]} and {source} would both be loaded into {target}"
                    raise self.document.error(("init_from", "rename"), message)
                pairs[target] = source
        for number, pattern in enumerate(settings.include):
            if not matching(pattern, weights.keys() & targets.values()):
                problem = f"{pattern!r} matches no weight that both the source and the task have"
                raise self._apart(("include", number), problem, targets)
        if not pairs:
            raise self._apart((), f"nothing of {self.stored.title} would be loaded", targets)
        self._check_shapes(pairs)
        return {name: pairs[name] for name in weights if name in pairs}

    def _renamed(self) -> dict[str, str]:
        names = {name: name for name in self.stored.shapes}
        for old, new in self.settings.rename.items():
            key = ("init_from", "rename", old)
            if wildcards(new) > wildcards(old):
                raise self.document.error(key, f"{new!r} has more wildcards than {old!r}")
            if not matching(old, names.values()):
                message = f"{old!r} matches no weight; the source has {outline(names.values())}"
                raise self.document.error(key, message)
            names = {source: renamed(name, old, new) for source, name in names.items()}
        return names

    def _placed(self, names: dict[str, str]) -> dict[str, str]:
        """Other programs save a model alone, or under a name of their own: find where it fits."""
        known = self._spellings()
        direct = {source: known[name] for source, name in names.items() if name in known}
        if any(names[source] == source for source in direct) or len(direct) == len(names):
            return direct
        homes = {f"{key}/" for key in self._models()} | _first_parts(self.inventory.weights)
        fits: dict[str, dict[str, str]] = {}
        for outer in ["", *sorted(_first_parts(names.values()))]:
            inner = {
                source: name.removeprefix(outer)
                for source, name in names.items()
                if source not in direct and name.startswith(outer)
            }
            for home in ["", *sorted(homes)]:
                fit = {
                    source: known[home + name]
                    for source, name in inner.items()
                    if home + name in known and ("/" in name or not outer)
                }
                if fit and fit not in fits.values():
                    fits[f"{outer or 'all of it'} into {home or 'the task'}"] = fit
        merits = {place: self._merit(fit) for place, fit in fits.items()}
        best = [place for place, merit in merits.items() if merit == max(merits.values())]
        if len(best) > 1:
            raise self.document.error(
                ("init_from",),
                f"{self.stored.title} fits in several ways: {'; '.join(best)}. Choose one with "
                'include, or with a rename such as {"/*": "attribute/*"}',
            )
        return (fits[best[0]] if best else {}) | direct

    def _merit(self, fit: dict[str, str]) -> tuple[int, int]:
        wanted = set(fit.values())
        if self.settings.include:
            wanted = set().union(*(matching(pattern, wanted) for pattern in self.settings.include))
        wanted -= set().union(*(matching(pattern, wanted) for pattern in self.settings.exclude))
        right = [self._fits(source, target) for source, target in fit.items() if target in wanted]
        return sum(right), len(right)

    def _spellings(self) -> dict[str, str]:
        """The task's name of a weight, by each name under which the source might have it."""
        known = {name: name for name in self.inventory.weights}
        names = {id(raw(weight)): name for name, weight in self.inventory.weights.items()}
        for key, model in self._models().items():
            for spelling, item in self.stored.spellings(model):
                if isinstance(item, keras.Variable | tf.Variable) and id(raw(item)) in names:
                    known.setdefault(f"{key}/{spelling}", names[id(raw(item))])
        return known

    def _models(self) -> dict[str, Any]:
        layers = self.inventory.layers.items()
        return {key: x for key, x in layers if isinstance(x, keras.Model) or "/" not in key}

    def _fits(self, source: str, target: str) -> bool:
        return self.stored.shapes[source] == tuple(self.inventory.weights[target].shape)

    def _check_shapes(self, pairs: dict[str, str]) -> None:
        wrong = [
            f"  {target} is {tuple(self.inventory.weights[target].shape)}, and the source's "
            f"{source} is {self.stored.shapes[source]}\n"
            for target, source in pairs.items()
            if not self._fits(source, target)
        ]
        if wrong:
            more = f"  and {len(wrong) - 10} more\n" if wrong[10:] else ""
            raise self.document.error(
                ("init_from",),
                f"shapes differ from those in {self.stored.title}:\n{''.join(wrong[:10])}{more}"
                "List them under init_from.exclude to leave them fresh.",
            )

    def _apart(
        self, key: tuple[str | int, ...], problem: str, targets: dict[str, str]
    ) -> UsageError:
        return self.document.error(
            ("init_from", *key),
            f"{problem}\n  the source has {outline(targets.values()) or 'no weights'}\n"
            f"  the task has {outline(self.inventory.weights)}\n"
            "init_from.rename turns the source's names into the task's.",
        )


def _first_parts(names: Collection[str]) -> set[str]:
    return {f"{name.partition('/')[0]}/" for name in names if "/" in name}

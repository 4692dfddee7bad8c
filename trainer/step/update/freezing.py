"""train.freeze: which weights are frozen at a step. Each such set has a step traced for it."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ringleader.configs.loader import Loaded
from ringleader.configs.units import Duration
from ringleader.trainer.checkpoint.formats.patterns import find, outline
from ringleader.trainer.checkpoint.naming import Inventory

Frozen = frozenset[str]  # names of weights


@dataclass(frozen=True)
class _Rule:
    until: Duration
    names: Frozen

    def holds(self, step: int, epochs: Fraction) -> bool:
        return (epochs if self.until.unit == "epochs" else step) < self.until.amount


class Freezing:
    def __init__(self, loaded: Loaded, inventory: Inventory) -> None:
        self._weights = inventory.weights
        self._names = {id(weight): name for name, weight in inventory.weights.items()}
        self._rules: list[_Rule] = []
        self._frozen: dict[tuple[bool, ...], Frozen] = {}
        for pattern, until in loaded.config.train.freeze.items():
            key = ("train", "freeze", pattern)
            names = find(loaded.document, key, pattern, inventory.weights)
            if not any(inventory.weights[name].trainable for name in names):
                raise loaded.document.error(
                    key,
                    "these weights would never thaw, since the task or init_from.freeze keeps "
                    "them from training; make them trainable there",
                )
            if until.amount:
                self._rules.append(_Rule(until, frozenset(names)))

    def at(self, step: int, epochs: Fraction) -> Frozen:
        """For the step that follows so many steps and epochs."""
        holding = tuple(rule.holds(step, epochs) for rule in self._rules)
        if holding not in self._frozen:
            pairs = zip(self._rules, holding, strict=True)
            self._frozen[holding] = frozenset().union(*(x.names for x, holds in pairs if holds))
        return self._frozen[holding]

    def unfrozen(self, variables: list[Any], frozen: Frozen) -> list[Any]:
        return [x for x in variables if self._names.get(id(x)) not in frozen]

    def thaw(self, variable: Any) -> str:
        """When it thaws, in words that checkpoints' keys hold. Empty if it is never frozen."""
        name = self._names.get(id(variable))
        return " and ".join(sorted({str(x.until) for x in self._rules if name in x.names}))

    def describe(self) -> list[str]:
        return [
            f"frozen for the first {rule.until}: "
            + outline([name for name in self._weights if name in rule.names], self._weights)
            for rule in self._rules
        ]

"""A run's checkpoints at the cost of a few bytes each: their scores, the best, the newest."""

import json
import os
from bisect import insort
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ringleader.cluster.run.checkpoints import glance
from ringleader.cluster.run.folder import RunFolder, steps_among
from ringleader.cluster.run.json_record import DamagedRecord, Record
from ringleader.cluster.run.records import MANIFEST, Best, Manifest
from ringleader.cluster.run.scores import rank_key
from ringleader.configs.schema import Validate

_HEAD_BYTES = 1 << 13
_VALUES = b',\n "values":'


class ManifestHead(Record):
    """What comes before a manifest's values, which may be long."""

    step: int
    scores: dict[str, float]
    permanent: bool


class Search(NamedTuple):
    """The first whole checkpoint among some, and those that were passed over on the way."""

    manifest: Manifest | None
    damaged: dict[int, str]  # what is wrong, by step


class CheckpointIndex:
    """Keep one for many saves: it reads each manifest once. It is for one thread at a time."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.heads: dict[int, ManifestHead] = {}  # the readable ones, as `refresh` last saw them
        self.permanent: set[int] = set()
        self.names: set[str] = set()  # all that is in checkpoints/
        self._rule: Validate | None = None
        self._ranking: list[tuple[float, int]] = []
        self._whole: int | None = None  # the best so far, which need not be looked at again

    def refresh(self) -> None:
        folder = self._folder.checkpoints
        names = set(os.listdir(folder) if folder.is_dir() else ())
        changed = set(steps_among(names ^ self.names))
        if self.heads:
            changed.add(max(self.heads))  # the newest may have been saved again
        for step in changed:
            head = self._read(step)
            if (old := self.heads.pop(step, None)) and (key := self._key(old)):
                self._ranking.remove(key)
            self.permanent.discard(step)
            if head:
                self.heads[step] = head
                if head.permanent:
                    self.permanent.add(step)
                if key := self._key(head):
                    insort(self._ranking, key)
        self.names = names

    def ranking(self, rule: Validate) -> Iterator[int]:
        """The steps that have a score, best first. It refreshes."""
        if rule is not self._rule:
            self._rule = rule
            self._ranking = sorted(filter(None, map(self._key, self.heads.values())))
        self.refresh()
        return (step for _, step in self._ranking)

    def best(self, rule: Validate) -> Best | None:
        for step in self.ranking(rule):
            if step == self._whole or self.search([step]).manifest:
                self._whole, path = step, str(self._folder.checkpoint(step))
                value = self.heads[step].scores[rule.metric]
                return Best(metric=rule.metric, value=value, step=step, path=path)
        return None

    def newest(self, check: Callable[[Path], Manifest] = glance) -> Search:
        return self.search(reversed(self._folder.checkpoint_steps()), check)

    def search(self, steps: Iterable[int], check: Callable[[Path], Manifest] = glance) -> Search:
        damaged: dict[int, str] = {}
        for step in steps:
            path = self._folder.checkpoint(step)
            try:
                if (manifest := check(path)).step == step:
                    return Search(manifest, damaged)
                damaged[step] = f"{path} holds step {manifest.step}"
            except (DamagedRecord, FileNotFoundError) as error:
                if os.path.lexists(path):  # or a live run has just removed it
                    damaged[step] = str(error)
        return Search(None, damaged)

    def _key(self, head: ManifestHead) -> tuple[float, int] | None:
        return rank_key(self._rule, head.step, head.scores) if self._rule else None

    def _read(self, step: int) -> ManifestHead | None:
        path, head = self._folder.checkpoint(step) / MANIFEST, None
        with suppress(OSError, ValueError, DamagedRecord), path.open("rb", buffering=0) as file:
            before, found, _ = file.read(_HEAD_BYTES).partition(_VALUES)
            head = ManifestHead.parse(json.loads(before + b"}"), path) if found else None
        head = head or ManifestHead.read_if_whole(path)
        return head if head and head.step == step else None

"""A run's checkpoints at the cost of a few bytes each: their scores, the best, the newest."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ringleader.cluster.run.checkpoints import glance
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import DamagedRecord, Record
from ringleader.cluster.run.records import MANIFEST, Best, Manifest
from ringleader.cluster.run.scores import ranked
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
        self._settled: dict[int, ManifestHead] = {}

    def heads(self) -> list[ManifestHead]:
        """The readable ones, oldest first."""
        steps = self._folder.checkpoint_steps()
        heads = [head for step in steps if (head := self._settled.get(step) or self._read(step))]
        self._settled = {head.step: head for head in heads[:-1]}  # the newest may be saved again
        return heads

    def ranking(self, rule: Validate) -> dict[int, float]:
        """The scores by step, best first."""
        return dict(ranked(rule, ((head.step, head.scores) for head in self.heads())))

    def best(self, rule: Validate) -> Best | None:
        values = self.ranking(rule)
        if found := self.search(values).manifest:
            path = str(self._folder.checkpoint(found.step))
            return Best(metric=rule.metric, value=values[found.step], step=found.step, path=path)
        return None

    def newest(self, check: Callable[[Path], Manifest] = glance) -> Search:
        return self.search(reversed(self._folder.checkpoint_steps()), check)

    def search(self, steps: Iterable[int], check: Callable[[Path], Manifest] = glance) -> Search:
        damaged = {}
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

    def _read(self, step: int) -> ManifestHead | None:
        path, head = self._folder.checkpoint(step) / MANIFEST, None
        with suppress(OSError, ValueError, DamagedRecord), path.open("rb", buffering=0) as file:
            before, found, _ = file.read(_HEAD_BYTES).partition(_VALUES)
            head = ManifestHead.parse(json.loads(before + b"}"), path) if found else None
        head = head or ManifestHead.read_if_whole(path)
        return head if head and head.step == step else None

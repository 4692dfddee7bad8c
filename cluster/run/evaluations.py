"""What has been scored on one set of data, kept under evaluations/<name>/."""

import csv
import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ringleader.cluster.files import write_atomically
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.history import read_attempts, read_manifests
from ringleader.cluster.run.json_record import FORMAT, Record
from ringleader.cluster.run.ownership import in_the_way
from ringleader.cluster.run.records import TENSORS, Manifest
from ringleader.cluster.run.tables import as_text
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import difference, mathematics
from ringleader.configs.loader import expand_path
from ringleader.configs.schema import Config

_RECORD, _TABLE, _EXAMPLES = "ledger.json", "scores.csv", "examples"


class CheckpointScores(Record):
    step: int
    checksum: str  # of the tensors: after `resume --from`, a step comes again with other weights
    examples: int
    scores: dict[str, float]
    per_example: bool = False
    attempts: int | None = None  # the run's count, when these weights were last known to be its own


class ResultsRecord(Record):
    format: int = FORMAT
    data: dict[str, Any] = {}
    seen: list[int] = []  # every k-th is counted among these, which retention does not change
    entries: list[CheckpointScores] = []


@dataclass(frozen=True)
class Selection:
    """One checkpoint, or with `every`, each k-th and the last."""

    checkpoint: str = "latest"
    every: int | None = None
    per_example: bool = False


def scored_limit(config: Config, split: str) -> int | None:
    """On how many of a split's examples the trainer itself scores it, if not on all."""
    if split in (config.validation.splits or ["validation"]):
        return config.validation.examples
    return config.test.examples if split in (config.test.splits or ["test"]) else None


def describe_data(config: Config, split: str) -> dict[str, Any]:
    """All that a score depends on, other than the weights and the task's source."""
    bearing = ("task", "params.", "seed", "train.precision", "train.moving_average")
    data = {key: value for key, value in mathematics(config).items() if key.startswith(bearing)}
    data |= {"split": split, "limit": scored_limit(config, split)}
    for name, text in config.paths.items():
        data[f"paths.{name}"] = text
        if "$" in text and "SLURM_" not in text and "TMPDIR" not in text:  # new in every job
            with suppress(KeyError):
                data[f"expanded paths.{name}"] = str(expand_path(text))
    return data


class EvaluationResults:
    """Only the holder of the evaluation's own lease writes it."""

    def __init__(self, folder: RunFolder, run: RunFolder) -> None:
        self.folder, self._run = folder, run
        self._path = folder.path / _RECORD
        self.table = folder.path / _TABLE
        self._examples = folder.path / _EXAMPLES
        record = ResultsRecord.read(self._path)
        if record is None and self.table.exists():
            raise in_the_way(self.table, "--name")
        self._record = record or ResultsRecord()

    def expect(self, data: dict[str, Any]) -> None:
        """Refuse to mix scores on two sets of data."""
        was = self._record.data if self._record.entries else {}
        # A login node knows neither the count nor every variable.
        known_later = ("examples", "expanded ")
        keys = {key for key in was.keys() ^ data.keys() if not key.startswith(known_later)}
        keys |= was.keys() & data.keys()
        sides = [{key: side[key] for key in keys & side.keys()} for side in (was, data)]
        if was and (changes := difference(sides[0], sides[1])):
            raise UsageError(
                f"{self.folder.path} holds scores on other data:\n"
                + "".join(f"  {line}\n" for line in changes)
                + "Choose another --name, or pass --reset to set those scores aside."
            )
        self._record.data = was | data

    def find(self, manifest: Manifest, per_example: bool = False) -> CheckpointScores | None:
        wanted = (manifest.step, manifest.checksums.get(TENSORS))
        for entry in self._record.entries:
            if (entry.step, entry.checksum) == wanted:
                listed = entry.per_example and self.examples_file(entry.step).exists()
                return entry if listed or not per_example else None
        return None

    def among_all(self, every: int, with_last: bool) -> list[Manifest]:
        """Every k-th of the checkpoints that the run has had, as far as it still has them."""
        manifests = read_manifests(self._run)
        seen = self._record.seen = sorted({*self._record.seen, *(m.step for m in manifests)})
        chosen = {*seen[every - 1 :: every], *(m.step for m in manifests[-1:] if with_last)}
        return [manifest for manifest in manifests if manifest.step in chosen]

    def examples_file(self, step: int) -> Path:
        return self._examples / f"{self._run.checkpoint(step).name}.csv"

    def add(self, entry: CheckpointScores, listing: Path | None) -> None:
        """`listing` is the finished file of per-example values, not yet in its place."""
        target = self.examples_file(entry.step)
        earlier = [other for other in self._record.entries if other.step == entry.step]
        for other in earlier:
            if other.checksum == entry.checksum:
                self._record.entries.remove(other)
            elif other.per_example and target.exists():
                target.rename(self.folder.new_set_aside("other-weights") / target.name)
            other.per_example = False
        if listing:
            if target.exists():
                target.rename(self.folder.new_set_aside("replaced") / target.name)
            target.parent.mkdir(exist_ok=True)
            listing.replace(target)
        entry.attempts = len(self._first_steps())
        self._record.entries.append(entry)
        self.write()

    def write(self) -> None:
        starts = self._first_steps()
        for entry in (entries := self._current(starts)):
            entry.attempts = len(starts)
        self._record.write(self._path)
        if entries:
            rows = [{"step": e.step, "examples": e.examples, **e.scores} for e in entries]
            text = io.StringIO()
            columns = list(dict.fromkeys(name for row in rows for name in row))
            writer = csv.DictWriter(text, columns, lineterminator="\n")
            writer.writerow({name: as_text(name) for name in columns})
            writer.writerows(rows)
            write_atomically(self.table, text.getvalue())

    def _first_steps(self) -> list[int]:
        """Where each of the run's attempts began."""
        return [attempt.first_step for attempt in read_attempts(self._run)]

    def _current(self, starts: list[int]) -> list[CheckpointScores]:
        """By step, without those that the run is known to have gone back on."""
        held = {m.step: m.checksums.get(TENSORS) for m in read_manifests(self._run)}

        def stands(entry: CheckpointScores) -> bool:
            if entry.step in held:
                return held[entry.step] == entry.checksum
            since = [] if entry.attempts is None else starts[entry.attempts :]
            return entry.step <= min([max(held, default=entry.step), *since])

        entries = {entry.step: entry for entry in filter(stands, self._record.entries)}
        return [entries[step] for step in sorted(entries)]


def set_aside(folder: RunFolder) -> Path | None:
    """Empty the results, even damaged ones. Returns where the files went, if there were any."""
    files = [path for name in (_RECORD, _TABLE, _EXAMPLES) if (path := folder.path / name).exists()]
    if not files:
        return None
    place = folder.new_set_aside("reset")
    for path in files:
        path.rename(place / path.name)
    return place


def scores_line(entry: CheckpointScores) -> str:
    scores = ", ".join(f"{name} {value:.6g}" for name, value in entry.scores.items())
    return f"step {entry.step}: {scores}"

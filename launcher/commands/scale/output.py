"""A study's results as tables, scaling.json, scaling.csv and a plot."""

import csv
import io
import json
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from ringleader.cluster.files import write_atomically
from ringleader.cluster.run.json_record import Record
from ringleader.launcher.commands.scale import evidence, stale
from ringleader.launcher.commands.scale.efficiency import DEFAULT_EFFICIENCY
from ringleader.launcher.commands.scale.plan import Study, Trial
from ringleader.launcher.commands.scale.presentation import tables
from ringleader.launcher.commands.scale.presentation import target as to_target
from ringleader.launcher.commands.scale.presentation.findings import findings
from ringleader.launcher.commands.scale.presentation.plot import draw
from ringleader.launcher.commands.scale.results import Results, results
from ringleader.launcher.commands.scale.sizes import Size
from ringleader.launcher.messages import table
from ringleader.launcher.summary import program, short

TimeToTarget = Callable[[Sequence[Size], Results], Results | None]


class _Earlier(Record):
    min_efficiency: float = DEFAULT_EFFICIENCY
    script: evidence.Script | None = None


def publish(
    study: Study,
    trials: Sequence[Trial],
    efficiency: float | None = None,
    target: TimeToTarget | None = None,
) -> str:
    """Write the files for what has been measured so far. Returns what to print."""
    earlier = _Earlier.read_if_whole(study.folder / "scaling.json") or _Earlier()
    found = _gather(study, trials, target, earlier.script)
    found["min_efficiency"] = efficiency or earlier.min_efficiency
    found |= {"task_sha256": stale.first_digest(study), "warnings": stale.warnings(study)}
    found["summary"] = findings(found)
    text = io.StringIO()
    writer = csv.DictWriter(text, found["points"][0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(found["points"])
    texts = {"json": json.dumps(found, indent=1) + "\n", "csv": text.getvalue()}
    files = {suffix: content.encode() for suffix, content in texts.items()} | draw(found)
    for suffix, content in files.items():
        write_atomically(study.folder / f"scaling.{suffix}", content)
    shown = [tables.speed(found), tables.step(found), tables.gpus(found)]
    shown += to_target.tables(found) if found["target"] else []
    words = "\n".join(textwrap.fill(line, 100, break_on_hyphens=False) for line in found["summary"])
    where = (
        f"results: {short(study.folder)}/scaling.{{{','.join(files)}}}\n"
        f"a page to print: {program('ringleader')} report {short(study.folder)}"
    )
    return "\n\n".join([*map(table, filter(None, shown)), words, where])


def _gather(
    study: Study,
    trials: Sequence[Trial],
    target: TimeToTarget | None,
    script: evidence.Script | None,
) -> Results:
    ordered = sorted(trials, key=lambda trial: (trial.ranks, trial.repeat))
    measured = [(trial, one) for trial in ordered if (one := trial.measurement)]
    sizes = [Size([one for t, one in measured if t.ranks == ranks]) for ranks in study.sizes]
    sizes = [size for size in sizes if size.repeats]
    found = results(study, sizes)
    found["target"] = target(sizes, found) if target else None
    jobs = [evidence.timed_job(t.job.folder, t.repeat, one, study.steps) for t, one in measured]
    # A command line is rendered anew, so the first is kept: outside its allocation it would differ.
    if not script or script.ranks != sizes[-1].ranks:
        script = evidence.script(measured[-1][0])
    return dict(_rounded(found)) | {
        "setup": evidence.setup(study.loaded.config, [one for _, one in measured]).model_dump(),
        "jobs": [job.model_dump() for job in jobs],
        "script": script and script.model_dump(),
    }


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value

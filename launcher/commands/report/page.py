"""From the folders that the user names to the page on the disk."""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

import jinja2

from ringleader.cluster.files import write_atomically
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import refuse_unless_ours
from ringleader.cluster.run.saved_config import read_config
from ringleader.configs.errors import UsageError
from ringleader.launcher.commands.listing import find_folders, ranked_statuses
from ringleader.launcher.commands.report import comparison, curves, spelling
from ringleader.launcher.commands.report.run import read_run
from ringleader.launcher.commands.report.study import is_study, read_study
from ringleader.launcher.messages import say
from ringleader.launcher.summary import short, span

_DEFAULT = "report.html"
_MARK = '<meta name="generator" content="Ringleader">'


def write_report(
    folders: Sequence[Path], out: Path | None, efficiency: float | None = None
) -> None:
    target = _target(out)
    found = list(dict.fromkeys(path for folder in folders for path in _named(folder)))
    studies = [read_study(path, efficiency) for path in found if is_study(path)]
    if efficiency and not studies:
        raise UsageError("--efficiency is for scaling studies, and these folders hold none")
    statuses = ranked_statuses(RunFolder.at(path) for path in found if not is_study(path))
    statuses = [x for x in statuses if read_config(RunFolder.at(x["path"]).fit(x["fit"])).config]
    if not studies and not statuses:
        raise UsageError("none of these runs can be read, so there is nothing to report")
    runs = [read_run(status) for status in statuses]
    # Each run goes by as little of its path as tells it from the others.
    shared = os.path.commonpath([run.folder.path.parent for run in runs]) if runs else ""
    for run in runs:
        run.label = os.path.relpath(run.folder.path, shared)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent.with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": spelling.number, "span": span, "when": spelling.when}
    page = templates.get_template("report.html.j2").render(
        mark=_MARK,
        now=time.time(),
        runs=runs,
        studies=studies,
        colours=curves.COLOURS,
        comparison=comparison.compare(runs) if runs[1:] else None,
        charts=curves.of_several(runs) if runs[1:] else curves.of_one(runs[0]) if runs else [],
    )
    try:
        write_atomically(target, page.encode(errors="replace"))
    except OSError as error:
        raise UsageError(f"cannot write {target}: {error.strerror}; choose another --out") from None
    counts = ((len(runs), "run", "runs"), (len(studies), "scaling study", "scaling studies"))
    what = " and ".join(f"{n} {one if n == 1 else many}" for n, one, many in counts if n)
    say(f"wrote {short(target)} ({what})")


def _target(out: Path | None) -> Path:
    out = out or Path()
    target = out / _DEFAULT if out.is_dir() else Path(os.path.realpath(out))
    # The page is put in place by a rename, which would replace a device or a pipe.
    if os.path.lexists(target) and not target.is_file():
        raise UsageError(f"{target} is not an ordinary file; choose another --out")
    refuse_unless_ours(target, b"(?s).{0,1000}" + re.escape(_MARK.encode()), "--out")
    return target


def _named(folder: Path) -> list[Path]:
    if found := find_folders(Path(os.path.abspath(folder)), _is_reported):
        return found
    problem = "holds no run or scaling study" if folder.exists() else "does not exist"
    raise UsageError(f"{folder} {problem}; `ringleader runs` lists the runs")


def _is_reported(path: Path) -> bool:
    return is_study(path) or RunFolder(path).is_run()

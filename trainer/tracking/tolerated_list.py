"""tolerated.csv: the bad examples and the skipped steps of a run, for people to read."""

import csv
import io
from collections.abc import Sequence

from ringleader.cluster.files import write_atomically
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import is_ours
from ringleader.cluster.run.tables import as_text
from ringleader.trainer.control.tolerance import SkippedStep
from ringleader.trainer.data.faults import BadExample
from ringleader.trainer.tracking.writers import Writers

_HEADER = ("step", "kind", "split", "example", "cause")


def write_tolerated(
    folder: RunFolder,
    writers: Writers,
    examples: Sequence[BadExample],
    steps: Sequence[SkippedStep],
) -> None:
    """All of it anew, so that it goes back with a resume. The checkpoints hold the same."""
    rows = [(x.step, "bad_example", x.split, x.name, x.cause) for x in examples]
    rows += [
        (x.step, "non_finite_step", "train", name, f"{x.problem} is not finite")
        for x in steps
        for name in x.culprits or [""]
    ]
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(_HEADER)
    table.writerows([step, *map(as_text, cells)] for step, *cells in sorted(rows))
    path = folder.tolerated

    def write() -> None:
        if not is_ours(path, ",".join(_HEADER).encode()):
            if rows:
                writers.warn(f"{path} is not Ringleader's, so it is left as it is")
        elif rows:
            write_atomically(path, text.getvalue())
        elif path.exists() and path.stat().st_size:
            path.unlink()

    writers.put(path, write, replaces=True)

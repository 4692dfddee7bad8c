"""How a wish to stop reaches rank 0's guard from any host: as a file in jobs/."""

import os
from contextlib import suppress

from ringleader.cluster.protocol import Exit, job_of
from ringleader.cluster.run.folder import RunFolder


def read_request(folder: RunFolder, launch: str) -> tuple[Exit, str] | None:
    requests = (
        (Exit.STOPPED, folder.stop_request(job_of(launch))),
        (Exit.INTERRUPTED, folder.yield_request(launch)),
    )
    with suppress(OSError):
        # NFS remembers that a name is missing, but asks the server before it lists a folder.
        names = os.listdir(folder.jobs)
        for how, path in requests:
            if path.name in names:
                return how, path.read_text(errors="replace").strip() or "stop requested"
    return None


def stop_reason(folder: RunFolder, job: str) -> str | None:
    try:
        return folder.stop_request(job).read_text(errors="replace").strip() or "stop requested"
    except FileNotFoundError:
        return None


def request_stop(folder: RunFolder, job: str, reason: str) -> None:
    folder.jobs.mkdir(exist_ok=True)
    path = folder.stop_request(job)
    path.touch()  # an empty file is a request too, and fits on a full disk
    with suppress(OSError):
        path.write_text(f"{reason}\n")

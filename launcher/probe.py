"""Asking a quick program of this host, which may be missing or may hang."""

import subprocess
from pathlib import Path
from typing import Any

HUNG, MISSING = 124, 127  # the exit codes that `timeout` gives in a shell


def probe(
    *command: str | Path, seconds: float = 60, errors: str = "replace", **more: Any
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors=errors,
            timeout=seconds,
            **more,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        code = MISSING if isinstance(error, OSError) else HUNG
        return subprocess.CompletedProcess(command, code, "", "")

"""A program on a real pseudo-terminal."""

import os
import pty
import select
import subprocess

from tests.rigs.product import PATIENCE


def on_a_terminal(*command, typed=b"", cwd=None, env=None):
    """Its exit code, and all that it drew."""
    ours, theirs = pty.openpty()
    inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    variables = inherited | {"TERM": "xterm-256color", "COLUMNS": "100"} | (env or {})
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(command, cwd=cwd, env=variables, start_new_session=True, **streams)
    os.close(theirs)
    os.write(ours, typed)
    drawn = b""
    try:
        while select.select([ours], [], [], PATIENCE)[0] and (chunk := os.read(ours, 1 << 16)):
            drawn += chunk
        process.kill()
    except OSError:  # how Linux says that the other side has closed
        pass
    os.close(ours)
    return process.wait(), drawn.decode()

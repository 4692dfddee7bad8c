"""`... frozen|live MARK (FILE | -m MODULE | -c CODE) ARGUMENTS`: run a user's code as Python would.

A failing Python waits in MPI_Finalize for ranks that are waiting for it, and the job hangs. So the
guard is told first. With a MARK, this runs in another environment's Python, from 3.7 on, and has
only the standard library.
"""

from __future__ import annotations

import json
import os
import runpy
import sys
import traceback
from types import ModuleType

_STOPPED = 130
_NO_FAILURES = (None, 0, 75, _STOPPED)  # as in protocol.Exit


def _run(frozen: bool, first: str, arguments: list[str]) -> None:
    if first not in ("-m", "-c"):
        sys.argv = [first, *arguments]
        if not os.path.isdir(first):
            sys.path.insert(0, os.path.dirname(os.path.realpath(first)))
        runpy.run_path(first, run_name="__main__")
        return
    sys.argv = [first, *arguments[1:]]
    # The snapshot, which PYTHONPATH holds, comes before the files as they are now.
    sys.path.insert(len(sys.path) if frozen else 0, os.getcwd())
    if first == "-m":
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    else:
        module = sys.modules["__main__"] = ModuleType("__main__")
        exec(compile(arguments[0], "<string>", "exec"), vars(module))


def _of_exit(error: SystemExit) -> dict[str, str]:
    how = f"code {error.code}" if isinstance(error.code, int) else f"the message: {error.code}"
    return {"kind": "exit", "cause": f"it exited with {how}"}


def _report(error: BaseException) -> None:
    from ringleader.cluster.guard.failures import as_failure
    from ringleader.cluster.guard.heartbeat import Heartbeat
    from ringleader.cluster.run.records import Failure

    heartbeat = Heartbeat.attach()
    if isinstance(error, SystemExit):
        failure = Failure.model_validate(_of_exit(error))
    else:
        failure = as_failure(error, heartbeat, in_script=True)
    if heartbeat.failure is None and not heartbeat.stop:
        heartbeat.report(failure)


def _print_report(error: BaseException, mark: str) -> None:
    if isinstance(error, SystemExit):
        failure = _of_exit(error)
    else:
        trace = traceback.TracebackException.from_exception(error)
        while trace.stack and (trace.stack[0].filename == __file__ or "runpy" in trace.stack[0][0]):
            del trace.stack[0]
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[-500:]}".rstrip(": ")
        failure = {"kind": "error", "cause": cause, "details": "".join(trace.format())[-6000:]}
    os.write(2, f"{mark}{json.dumps(failure)}\n".encode())


def main() -> None:
    _, code, mark, first, *arguments = sys.argv
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    try:
        _run(code == "frozen", first, arguments)
    except KeyboardInterrupt:
        sys.exit(_STOPPED)
    except BaseException as error:
        if isinstance(error, SystemExit) and error.code in _NO_FAILURES:
            raise
        if mark and "ringleader.trainer" not in sys.modules:
            _print_report(error, mark)
        else:
            _report(error)
        raise


if __name__ == "__main__":
    main()

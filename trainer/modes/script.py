"""`... frozen|live (FILE | -m MODULE | -c CODE) ARGUMENTS`: run a user's code as Python would.

A failing Python waits in MPI_Finalize for ranks that are waiting for it, and the job hangs. So the
guard is told first.
"""

import os
import runpy
import sys
from types import ModuleType

from ringleader.cluster.protocol import Exit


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


def _report(error: BaseException) -> None:
    from ringleader.cluster.guard.pulse import Pulse
    from ringleader.cluster.run.records import Failure
    from ringleader.trainer.process.failures import as_failure

    pulse = Pulse.attach()
    if not isinstance(error, SystemExit):
        failure = as_failure(error, pulse.phase)
    elif isinstance(error.code, int):
        failure = Failure(kind="exit", cause=f"it exited with code {error.code}")
    else:
        failure = Failure(kind="exit", cause=f"it exited with the message: {error.code}")
    if pulse.failure is None and not pulse.stop:
        pulse.report(failure)


def main() -> None:
    _, code, first, *arguments = sys.argv
    try:
        _run(code == "frozen", first, arguments)
    except KeyboardInterrupt:
        sys.exit(Exit.STOPPED)
    except SystemExit as error:
        if error.code not in (None, Exit.FINISHED, Exit.INTERRUPTED, Exit.STOPPED):
            _report(error)
        raise
    except BaseException as error:
        _report(error)
        raise


if __name__ == "__main__":
    main()

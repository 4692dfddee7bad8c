"""How a mode that needs no ranks gives the launcher its answer."""

import json
import os
from collections.abc import Callable
from typing import Any, NoReturn

from ringleader.cluster.protocol import ANSWER_MARK
from ringleader.trainer.process.failures import as_failure
from ringleader.trainer.process.importing import load_tensorflow


def answer(work: Callable[[], dict[str, Any]]) -> NoReturn:
    """Run `work`, which should import TensorFlow only when called, on the CPU."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # a login node's GPU, or a running job's, is not ours
    try:
        load_tensorflow()
        result = work()
    except Exception as error:
        failure = as_failure(error, "checking")
        result = {"error": f"{failure.cause}\n{failure.details}".rstrip()}
    print(f"\n{ANSWER_MARK}{json.dumps(result)}", flush=True)
    os._exit(0)  # the interpreter's own exit would wait for input threads

"""Running users' code as tf.function would, while its errors stay plain Python's."""

import ast
import sys
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, TypeVar

from tensorflow.python.autograph.core import converter
from tensorflow.python.autograph.core.ag_ctx import ControlStatusCtx, Status
from tensorflow.python.autograph.impl import api

_OPTIONS = converter.ConversionOptions(recursive=True, user_requested=False, optional_features=None)

Function = TypeVar("Function")


def unconverted(function: Function) -> Function:
    """For our own graph code. AutoGraph would take up to a second to rewrite all that it calls."""
    marked: Function = api.do_not_convert(function)
    return marked


def call_converted(function: Callable[..., Any], *arguments: Any) -> Any:
    """Also inside a tf.function that converts nothing."""
    with ControlStatusCtx(Status.ENABLED):
        return call_plainly(api.converted_call, function, arguments, None, None, _OPTIONS)


def call_plainly(function: Callable[..., Any], *arguments: Any) -> Any:
    """Even so it may hold generated code, if it was defined inside a converted function."""
    try:
        return function(*arguments)
    except Exception as error:
        vars(error).pop("ag_error_metadata", None)  # or tf.function would raise a copy
        error.__traceback__ = _as_written(error.__traceback__)
        raise


def _as_written(trace: TracebackType | None) -> TracebackType | None:
    """With the user's own lines in place of those that AutoGraph generated."""
    origins = {
        (place.filename, place.lineno): origin
        for variants in api._TRANSPILER._cache._cache.values()
        for converted in variants.values()
        for place, origin in converted.source_map.items()
    }
    frames = []
    while trace:
        frame, offset, line = trace.tb_frame, trace.tb_lasti, trace.tb_lineno
        if origin := origins.get((frame.f_code.co_filename, line)):
            line = origin.loc.lineno
            frame = _frame(origin.loc.filename, line, origin.function_name or "<lambda>")
            offset = frame.f_lasti
        frames.append((frame, offset, line))
        trace = trace.tb_next
    for frame, offset, line in reversed(frames):
        trace = TracebackType(trace, frame, offset, line)
    return trace


def _frame(file: str, line: int, function: str) -> FrameType:
    """One that a traceback shows as that line, with no columns marked."""
    place: Any = {"lineno": line, "end_lineno": line, "col_offset": -1, "end_col_offset": -1}
    call = ast.Call(ast.Name("here", ast.Load(), **place), [], [], **place)
    code = compile(ast.Expression(call), file, "eval").replace(co_name=function)
    frame: FrameType = eval(code, {"here": sys._getframe})
    return frame

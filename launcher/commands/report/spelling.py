"""Numbers, times and settings as the page writes them."""

import json
import math
import time
from typing import Any


def number(value: Any) -> str:
    """Text passes through, so that a table may mix both."""
    if value is None or isinstance(value, str):
        return value or ""
    if not math.isfinite(value):
        return "not finite"
    whole = isinstance(value, int) or abs(value) >= 1000
    return f"{value:,.0f}" if whole and abs(value) < 1e12 else f"{value:.4g}"


def when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(moment))


def setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

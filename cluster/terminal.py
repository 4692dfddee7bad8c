"""Text made safe to print. Whatever a user's name, path or message holds, it stays text."""

import re

_CONTROLS = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours, moves of the cursor
    r"|(?:\x1b[]PX^_]|[\x90\x98\x9d-\x9f])[^\a\x1b\x9c\n]*(?:\a|\x1b\\|\x9c)"  # titles, links
    r"|\x1b[ -/]*[0-~]"
    r"|[\0-\x08\x0b-\x1f\x7f-\x9f]"
    r"|[\u202a-\u202e\u2066-\u2069]"  # these turn the order of the letters around
    r"|[\ud800-\udc9f\udd00-\udfff]"  # of a name that is no UTF-8, the bytes that are controls
)


def printable(text: str) -> str:
    """Of a line that is drawn again and again, as a progress bar is, the last form stays."""
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return _CONTROLS.sub("", "\n".join(lines))


def readable(value: float) -> str:
    """Four digits, or all of a large number's whole digits in place of an exponent."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"

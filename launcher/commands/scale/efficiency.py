"""The least parallel efficiency that is worth asking for, as `scale` and `report` take it."""

from typing import Annotated

import typer

DEFAULT_EFFICIENCY = 0.8


def _parse(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = 0.0
    share = number / 100 if text.endswith("%") or number > 1 else number
    if not 0.1 <= share <= 1:  # 1.5 is a speed-up, and hardly meant as 1.5%
        raise typer.BadParameter("give a share from 10% to 100%, such as 0.75 or 75%")
    return share


Efficiency = Annotated[
    float | None,
    typer.Option(
        parser=_parse,
        metavar="SHARE",
        help="The minimum parallel efficiency of a scaling study, such as 0.75.",
        show_default=f"the study's last, or {DEFAULT_EFFICIENCY}",
    ),
]


def percent(efficiency: float, minimum: float) -> str:
    """With as many digits as keep it on its side of the minimum."""
    for digits in range(5):
        if (round(efficiency, digits + 2) >= minimum) == (efficiency >= minimum):
            break
    return f"{round(efficiency, digits + 2):.{digits}%}"

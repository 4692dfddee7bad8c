"""Estimates in no more than three digits."""


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.{2 + (value >= 1)}g}"


def duration(hours: float) -> str:
    if hours >= 1.5:
        return f"{number(hours)} h"
    return f"{number(hours * 60)} min" if hours * 60 >= 1.5 else f"{number(hours * 3600)} s"

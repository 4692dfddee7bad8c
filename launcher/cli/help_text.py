"""Help that names a value as `--account ACCOUNT`, where Typer would show its type, `<str>`."""

import re
from typing import Any

from typer.core import TyperCommand

_TYPE = re.compile(r"<[^|]*>")  # with a bar, it is a list of choices


class PlainCommand(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        # On a terminal, Typer would keep the docstring's own line breaks.
        self.help: str | None = re.sub(r"(?<=\S)\n(?=\S)", " ", self.help or "")
        params: list[Any] = self.get_params(ctx)
        for param in params:
            if param.param_type_name == "argument":
                param.metavar = _argument_name(param)
            if param.param_type_name == "argument" or param.is_flag:
                param.display_type_rich = lambda ctx: None
            elif not param.hidden and _TYPE.search(param.get_help_record(ctx)[0]):
                param.metavar = param.name.rpartition("_")[2].upper()
        super().format_help(ctx, formatter)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = ["[OPTIONS]"]
        for param in self.params:
            if param.param_type_name == "argument":
                name = _argument_name(param)
                pieces.append(name if param.required or "[" in name else f"[{name}]")
        return pieces


def _argument_name(param: Any) -> str:
    return str(param.metavar or param.name.upper())

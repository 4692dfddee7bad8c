"""The commands that run many jobs as one study."""

import typer

commands = typer.Typer()

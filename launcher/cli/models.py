"""The commands that use a run's checkpoints."""

import typer

commands = typer.Typer()

"""The command that examines a machine or a cluster."""

import typer

commands = typer.Typer()

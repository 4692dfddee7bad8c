"""The command that writes data sets as indexed shards."""

import typer

commands = typer.Typer()

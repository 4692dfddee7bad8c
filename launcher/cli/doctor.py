"""The command that examines a machine or a cluster."""

import json
from dataclasses import asdict

import typer

from ringleader.cluster.protocol import Exit
from ringleader.launcher.cli.options import ANYWHERE, AsJson, placed
from ringleader.launcher.jobs.target import Target

commands = typer.Typer()


@commands.command(rich_help_panel="Prepare")
@placed(ANYWHERE)
def doctor(target: Target, as_json: AsJson = False) -> None:
    """Check the software, the GPUs and an all-reduce, here or on a cluster."""
    from ringleader.launcher.doctor.examine import examine
    from ringleader.launcher.doctor.findings import render

    findings = examine(target)
    print(json.dumps(list(map(asdict, findings)), indent=2) if as_json else render(findings))
    if any(finding.level == "problem" for finding in findings):
        raise typer.Exit(Exit.FAILED)

"""What a release offers and writes, kept under tests/fixtures/release-VERSION.

To pin the installed code: copy the last release's project/ into a new such folder, and run
`python -m tests.rigs.release FOLDER`.
"""

import inspect
import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import typer.main

from ringleader import trainer
from ringleader.configs.identity import run_hash
from ringleader.configs.loader import load, shipped_names
from ringleader.configs.reading.document import read_document
from ringleader.configs.reference import settings
from ringleader.configs.task_name import BUILT_IN, SCRIPT, TaskName
from ringleader.launcher.backends.slurm import sites
from ringleader.launcher.cli.app import make_app
from tests.rigs.product import CHECKOUT, FIXTURES, Run, ringleader

RELEASES = sorted(FIXTURES.glob("release-*"))
# These stand for the paths of whichever machine reads the recordings.
PROJECT, VENV = "/recorded/project", "/recorded/venv"

_SUBMIT = "submit config.yaml --run-dir runs/{kind}"
_SCRIPTS = {
    "train": f"{_SUBMIT} --nodes 2",
    "command": f"{_SUBMIT} -- python program.py",
    "smoke": "submit config.yaml --smoke",
    "sweep": "sweep config.yaml train.optimizer.lr=0.1,0.2 --submit --run-dir runs/sweep",
    "scale": "scale config.yaml --ranks 1 --repeats 1 --steps 2 --submit --out runs/scale",
    "evaluate": "evaluate runs/train --submit",
    "predict": "predict runs/train --submit",
    "resume": "resume runs/queued train.length=8",
    **{
        kind: f"{_SUBMIT} --site site.yaml:{kind}"
        for kind in ("chain", "mpirun", "horovodrun", "wrapped")
    },
}
_DOCTOR = """
from ringleader.launcher.commands.doctor.command import _job
from ringleader.launcher.backends.registry import backend_for
from ringleader.launcher.target import Target
target = Target(submit=True)
print(backend_for(target).render(_job(target)), end="")
"""


def surface():
    """Each name that a user's program may rely on, with what must stay the same about it."""
    found = {f"site {name}": "" for name in _site_names()}
    found |= {f"site key {setting.key}": "" for setting in settings(sites.Site)}
    for setting in settings():
        found[f"key {setting.key}"] = setting.default if setting.mathematics else ""
    for name in set(shipped_names()) - {SCRIPT}:
        found[f"hash {name}"] = run_hash(load(name).config)
    for name in BUILT_IN:
        task = TaskName.parse(name)
        params = getattr(import_module(task.location), task.attribute).Params
        found |= {f"param {name} {each.key}": each.default for each in settings(params)}
    for name, command in typer.main.get_command(make_app()).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        found |= {f"argument {name} {n}": each.nargs for n, each in enumerate(arguments)}
        for option in (each for each in command.params if each not in arguments):
            takes = "flag" if option.is_flag else "value"
            found |= {f"flag {name} {x}": takes for x in (*option.opts, *option.secondary_opts)}
    for name in trainer.__all__:
        found |= _names(name, getattr(trainer, name))
    found |= {f"status {key}": "" for key in Run(FIXTURES / "format-1").status()}
    return json.loads(json.dumps(found))


def unpack(release, project):
    """The release's project, scripts and run folders, as if they had been written here."""
    shutil.copytree(release / "project", project, dirs_exist_ok=True)
    for name in ("scripts", "runs"):
        _copy(release / name, project / name, {PROJECT: str(project), VENV: sys.prefix})
    return project


def _site_names():
    for name, path in sites.shipped_sites().items():
        yield name
        yield from (f"{name}:{variant}" for variant in read_document(path).data.get("variants", ()))


def _ours(kind):
    return [owner for owner in kind.__mro__ if owner.__module__.startswith("ringleader.")]


def _names(name, value):
    found = {f"name {name}": ""}
    if inspect.isclass(value):
        for member in {name for owner in _ours(value) for name in vars(owner)}:
            if member == "__init__" or not member.startswith("_"):
                inner = getattr(value, member)
                found |= _names(f"{name}.{member}", inner if inspect.isroutine(inner) else None)
    elif value is not None:
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            default = "required" if each.default is each.empty else repr(each.default)
            where = "keyword" if each.kind is each.KEYWORD_ONLY else place
            found[f"parameter {name} {each.name}"] = f"{where}, {default}"
    return found


def _copy(source, target, replacements):
    shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for path in target.rglob("*"):
        if path.suffix in (".sbatch", ".json", ".yaml", ".log"):
            text = path.read_text()
            for old, new in replacements.items():
                text = text.replace(old, new)
            path.write_text(text)


def _record(release):
    (release / "surface.json").write_text(json.dumps(surface(), indent=0, sort_keys=True) + "\n")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        shutil.copytree(release / "project", scratch, dirs_exist_ok=True)
        for name in ("sbatch", "squeue", "sinfo", "srun", "sacct"):
            Path(name).write_text("#!/bin/sh\n" + "echo 4242\n" * (name == "sbatch"))
            Path(name).chmod(0o755)
        os.environ["PATH"] = f"{scratch}:{os.environ['PATH']}"
        for name, stop, code in (("drop-in", "8", 130), ("drop-in-unbroken", "", 0)):
            command = ("run", "-n", 2, "--run-dir", f"runs/{name}", "python", "fit.py")
            ringleader(*command, env={"STOP_AT": stop}).expect(code)
        unbroken = {key: x.tolist() for key, x in Run("runs/drop-in-unbroken").tensors().items()}
        (release / "drop-in-unbroken.json").write_text(json.dumps(unbroken) + "\n")
        ringleader(*_SUBMIT.format(kind="queued").split()).expect(0)
        ringleader("run", "config.yaml", "--run-dir", "runs/train").expect(0)

        scripts = {"by-hand": (CHECKOUT / "slurm" / "example.sbatch").read_text()}
        scripts["doctor"] = ringleader("-c", _DOCTOR, program=sys.executable).expect(0).stdout
        for kind, line in _SCRIPTS.items():
            words = line.format(kind=kind).split()
            printed = ringleader(words[0], "--dry-run", *words[1:]).expect(0).stdout
            scripts[kind] = printed[printed.index("#!") :]
        Path("scripts").mkdir()
        for kind, text in scripts.items():
            Path("scripts", f"{kind}.sbatch").write_text(text)
        for name in ("train", "drop-in-unbroken"):
            shutil.rmtree(f"runs/{name}")
        for name in ("sbatch", "squeue", "sinfo", "srun", "sacct"):
            next(Path("runs/queued/code").glob(f"2*/project/{name}")).unlink()
        for name in ("scripts", "runs"):
            _copy(Path(name), release / name, {scratch: PROJECT, sys.prefix: VENV})
        for path in sorted(release.rglob("*/"), reverse=True):
            if not any(path.iterdir()):
                path.rmdir()  # git would drop it, so no test may count on it


if __name__ == "__main__":
    _record(Path(sys.argv[1]).resolve())

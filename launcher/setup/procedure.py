"""The course of `ringleader setup`: keep what is there, or else build, install and prove."""

import importlib
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ringleader.configs.errors import UsageError
from ringleader.launcher import gpus
from ringleader.launcher.setup import build, cache, commands, cuda, installed, source, toolchain
from ringleader.launcher.setup.proof import prove
from ringleader.launcher.starters import mpi

_FORCE = "`ringleader setup --force` replaces it with Ringleader's build"


@dataclass
class Procedure:
    say: Callable[[str], None]
    archive: Path | None
    force: bool
    gpu: bool | None
    draw: bool = False

    @cached_property
    def log(self) -> Path:
        return cache.folder("environments", cache.digest(sys.prefix)) / "setup.log"

    def run(self) -> None:
        if self.archive:
            source.verify(self.archive)
        mpirun = mpi.find_mpirun()
        with cache.locked(self.log.parent, self.say):
            self.log.write_text("")
            # The set-up that held the lock may have installed one.
            importlib.invalidate_caches()
            present = installed.horovod()
            label = present.label if present else None
            if present and not label and not self.force:
                self._accept_foreign(present.folder)
                return
            for_gpus = self.is_for_gpus(label)
            if label and not self.force and self._is_still_good(label, for_gpus):
                return
            gpu_parts = cuda.find() if for_gpus else None
            self._provide(build.Recipe(toolchain.inspect(mpirun, self.log), gpu_parts))

    def _accept_foreign(self, folder: Path) -> None:
        proof = prove(self.log)
        name = f"The Horovod in {folder}, which Ringleader did not build,"
        if proof.failure:
            raise commands.SetupError(f"{name} does not work. {proof.failure}\n{_FORCE}")
        if self.gpu and not proof.nccl:
            raise UsageError(f"{name} has no NCCL; add --force to replace it")
        self.say(f"{name} passed a 2-rank all-reduce and is left alone.")
        if installed.has_silent_keras_fault():
            self.say(
                "Warning: its DistributedOptimizer does not average gradients on Keras 3. "
                f"Ringleader's own training is not affected; {_FORCE}, which does."
            )

    def is_for_gpus(self, label: installed.Label | None) -> bool:
        if self.gpu is not None:
            return self.gpu
        # A build made for the compute nodes must outlive a plain `setup` on the login node.
        if label and label.for_gpus:
            return True
        if not gpus.count_present(gpus.gpu_listing() or ""):
            return False
        try:
            cuda.find()
        except UsageError as obstacle:
            self.say(f"Warning: this host has a GPU, but Horovod will lack NCCL: {obstacle}")
            return False
        return True

    def _is_still_good(self, label: installed.Label, for_gpus: bool) -> bool:
        if label.for_gpus != for_gpus:
            self.say("The installed Horovod was built for other devices.")
        elif label.patches != source.patches_digest():
            self.say("The installed Horovod was built with another version's patches.")
        elif prove(self.log).failure:
            self.say(f"The installed Horovod no longer works (see {self.log}).")
        else:
            self.say("Horovod is already set up: it passed a 2-rank all-reduce.")
            return True
        return False

    def _provide(self, recipe: build.Recipe) -> None:
        with cache.locked(recipe.folder, self.say):
            if wheel := recipe.cached_wheel():
                self.say(f"Using the wheel built earlier: {wheel}")
                if not (failure := self._install(wheel, recipe)):
                    return
                self.say(f"That wheel does not work here, so it is rebuilt. {failure}")
            wheel = build.compile_wheel(recipe, self.archive, self.say, self.draw)
            if failure := self._install(wheel, recipe):
                raise failure

    def _install(self, wheel: Path, recipe: build.Recipe) -> commands.SetupError | None:
        """Returns the failure if the wheel may be to blame for it."""
        if not zipfile.is_zipfile(wheel):
            return commands.SetupError(f"{wheel} is damaged")
        command = commands.pip("install", "--no-index", "--no-deps", "--force-reinstall", wheel)
        commands.run("Installing Horovod", command, self.log)
        importlib.invalidate_caches()
        present = installed.horovod()
        if present and present.label != recipe.label:
            raise UsageError(
                f"the Horovod in {present.folder} hides the one just installed; "
                "unload its module, or take it off PYTHONPATH"
            )
        if failure := prove(self.log).failure:
            return failure
        self.say(f"Horovod {source.VERSION} is set up: it passed a 2-rank all-reduce.")
        return None

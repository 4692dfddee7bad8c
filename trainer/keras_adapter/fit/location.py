"""Which run folder a script's `fit` belongs to, with or without a launcher."""

import sys
from pathlib import Path

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.ownership import refuse_if_foreign
from ringleader.configs.command import name_of
from ringleader.configs.identity import folder_name
from ringleader.configs.schema import Config
from ringleader.trainer.keras_adapter.session import Session


def locate(session: Session, run_dir: str | None) -> tuple[Config, RunFolder, RunFolder]:
    """The script's config and run folder, and this `fit`'s folder, which for the first is that."""
    config, world = session.loaded.config, session.world
    if session.folder is None:
        name, command = world.broadcast((name_of(sys.orig_argv), sys.orig_argv))
        config = config.model_copy(update={"name": name, "command": command})
    elif run_dir and RunFolder.at(run_dir) != session.folder:
        session.warn(f"the run folder is the launcher's, not {run_dir}; --run-dir chooses it")
    path = Path(run_dir or session.loaded.runs / folder_name(config))
    root = world.broadcast(session.folder or RunFolder.at(path))
    folder = root.fit(session.finished_fits[root] + 1)
    refuse_if_foreign(folder)
    folder.create()
    return config, root, folder

"""Whether a study's jobs were made with other code or data than its config names now.

Neither is a term of the study, since a comment may have been edited, or the data moved.
"""

from ringleader.cluster.run import resume_rules
from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.json_record import Record
from ringleader.cluster.run.saved_config import last_accepted
from ringleader.configs.task_name import BUILT_IN, TaskName
from ringleader.launcher.commands.scale.plan import Study
from ringleader.launcher.commands.scale.to_target.trainings import FOLDER


class _Results(Record):
    task_sha256: str | None = None


def first_digest(study: Study) -> str | None:
    """Of the task's file at the study's first results, since a timed job records none."""
    earlier = _Results.read_if_whole(study.folder / "scaling.json") or _Results()
    return earlier.task_sha256 or TaskName.parse(study.loaded.config.task).source_digest()


def warnings(study: Study) -> list[str]:
    config, said = study.loaded.config, []
    timed = [x for x in map(RunFolder, study.folder.glob("jobs/*/")) if x.measurement.exists()]
    trained = [RunFolder(path) for path in study.folder.glob(f"{FOLDER}/batch-*/")]
    edited = first_digest(study) != TaskName.parse(config.task).source_digest()
    edited = edited or any(resume_rules.changed_source(folder, config) for folder in trained)
    if edited and config.task not in BUILT_IN:
        said.append(
            "Warning: the task's code has changed since some of these jobs ran, and their results "
            "still count; unless it computes the same as fast, start over with --fresh."
        )
    if any(was and was.paths != config.paths for was in map(last_accepted, timed + trained)):
        said.append(
            "Warning: some of these jobs ran with other paths, and their results still count; "
            "unless the data has only moved, start over with --fresh."
        )
    return said

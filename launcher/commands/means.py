"""Means and spreads over runs that differ only in some settings, as seeds or folds do."""

import json
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ringleader.cluster.run.folder import RunFolder
from ringleader.cluster.run.records import RunRecord
from ringleader.cluster.run.saved_config import last_accepted
from ringleader.configs.command import script_place
from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.keys import flattened
from ringleader.configs.schema import Config
from ringleader.configs.task_name import TaskName
from ringleader.launcher.messages import table, tell
from ringleader.launcher.summary import score_names, short

# Every other setting may bear on a score, although some are no part of a run's hash.
_NO_BEARING = {"name", "description", "resources", "log", "checkpoint", "watchdog"}
_SET_ASIDE = re.compile(r".+\.old-\d{8}-\d{6}(-\d+)?")


@dataclass(frozen=True)
class _Member:
    status: dict[str, Any]
    config: Config
    settings: dict[str, Any]
    code: dict[str, str | None]  # the digests of the task, and of the modules that it imports

    @property
    def name(self) -> str:
        return short(Path(self.status["path"]))

    @property
    def is_set_aside(self) -> bool:
        return bool(_SET_ASIDE.fullmatch(Path(self.status["path"]).name))


def mean_over(statuses: Sequence[dict[str, Any]], keys: Sequence[str]) -> dict[str, Any]:
    """The groups, the best first, and the runs that are in none. A key may be a whole section."""
    runs, left_out = [], []
    for status in sorted(statuses, key=lambda status: status["path"]):
        folder = RunFolder.at(status["path"])
        fit = folder.fit(status["fit"])
        if config := last_accepted(folder):
            record = RunRecord.read_if_whole(fit.record) or RunRecord(mathematics={})
            code = {name: x.sha256 for name, x in record.modules.items()} | {"": record.task_sha256}
            runs.append(_Member(status, config, _settings(config), code))
        else:
            left_out.append({"path": status["path"], "reason": "its config cannot be read"})
    known = sorted({key for run in runs for key in run.settings})
    for key in keys if runs else ():
        if not any(_is_among(other, [key]) for other in known):
            raise UsageError(f"--mean-over: no run has a setting {key}; {suggestion(key, known)}")

    groups: dict[str, list[_Member]] = defaultdict(list)
    unfinished: Counter[str] = Counter()  # a mean without the seeds that diverged flatters its row
    for run in runs:
        shared = json.dumps(_without(run.settings, keys), sort_keys=True)
        if reason := _unfit(run, groups[shared]):
            left_out.append({"path": run.status["path"], "reason": reason})
            unfinished[shared] += run.status["state"] != "finished" and not run.is_set_aside
        else:
            groups[shared].append(run)
    each = [_without(members[0].settings, keys) for members in groups.values() if members]
    differing = [key for key in known if any(x.get(key) != each[0].get(key) for x in each)]
    ranked = [
        (_group(members, keys, differing) | {"unfinished": unfinished[shared]}, members[0].config)
        for shared, members in groups.items()
        if members
    ]
    ranked.sort(key=lambda pair: _place(*pair))
    return {"groups": [group for group, _ in ranked], "left_out": left_out}


def means_text(means: Mapping[str, Any]) -> str:
    groups = means["groups"]
    scores = [_shown_scores(group) for group in groups]
    columns = list(dict.fromkeys(name for own in scores for name in own))
    rows = [[*(groups[0]["settings"] if groups else ()), "runs", *columns]]
    for group, own in zip(groups, scores, strict=True):
        settings = [x if isinstance(x, str) else json.dumps(x) for x in group["settings"].values()]
        cells = [_cell(own[name], group["count"]) if name in own else "" for name in columns]
        missing = f" ({group['unfinished']} unfinished)" if group["unfinished"] else ""
        rows.append([*settings, f"{group['count']}{missing}", *cells])
    lines = [table(rows) if groups else "no run can enter a mean"]
    lines += [f"left out: {short(Path(x['path']))}: {x['reason']}" for x in means["left_out"]]
    return "\n".join(lines)


def _settings(config: Config) -> dict[str, Any]:
    """By dotted key, and the same wherever the code was frozen."""
    values = config.model_dump(mode="json", by_alias=True, exclude=_NO_BEARING)
    values["task"] = TaskName.parse(config.task).identity
    if config.command and (place := script_place(config.command)) is not None:
        values["command"][place] = Path(config.command[place]).name
    return flattened(values)


def _is_among(key: str, keys: Sequence[str]) -> bool:
    return any(f"{key}.".startswith(f"{other}.") for other in keys)


def _without(settings: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not _is_among(key, keys)}


def _unfit(run: _Member, members: Sequence[_Member]) -> str | None:
    if run.is_set_aside:
        return "--fresh set it aside"
    if (state := run.status["state"]) != "finished":
        return "it failed" if state == "failed" else f"it is {state}"
    if run.status.get("amendments"):
        return "it was amended"
    twins = (f"it repeats {other.name}" for other in members if other.settings == run.settings)
    return next(twins, None)


def _group(runs: list[_Member], keys: Sequence[str], differing: list[str]) -> dict[str, Any]:
    versions = {(name, digest) for run in runs for name, digest in run.code.items() if digest}
    if len(versions) > len(dict(versions)):
        tell(f"warning: the task's code differs among {', '.join(run.name for run in runs)}")
    values: dict[str, dict[str, list[float | None]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for split, row in run.status["metrics"].items():
            for name in score_names(row):
                values[split][name].append(row[name])
    best = [run.status["best"] for run in runs if run.status["best"]]
    if len({x["metric"] for x in best}) > 1:
        raise UsageError("--mean-over: the best scores of different metrics have no mean")
    return {
        "settings": {key: runs[0].settings.get(key) for key in differing},
        "count": len(runs),
        "runs": [
            {"path": run.status["path"], "step": run.status["step"]}
            | {"settings": {key: x for key, x in run.settings.items() if _is_among(key, keys)}}
            for run in runs
        ],
        "best": {"metric": best[0]["metric"]} | _spread([x["value"] for x in best])
        if best
        else None,
        "metrics": {
            split: {name: _spread(each) for name, each in scores.items()}
            for split, scores in values.items()
        },
    }


def _spread(values: list[float | None]) -> dict[str, Any]:
    """A value that is not finite is None, and leaves the mean so too."""
    finite = [] if None in values else [float(x) for x in values if x is not None]
    return {
        "count": len(values),
        "mean": statistics.fmean(finite) if finite else None,
        "std": statistics.stdev(finite) if finite[1:] else None,
        "min": min(finite, default=None),
        "max": max(finite, default=None),
    }


def _place(group: Mapping[str, Any], config: Config) -> tuple[bool, str, str, float]:
    rule, mean = config.validation, group["best"] and group["best"]["mean"]
    score = 0 if mean is None else mean if rule.mode == "min" else -mean
    return mean is None, Path(config.task).name, rule.metric, score


def _shown_scores(group: Mapping[str, Any]) -> dict[str, Any]:
    """The best, and each split's last value of its metric; without one, of the loss."""
    metric = group["best"]["metric"] if group["best"] else "loss"
    shown = {f"best {metric}": group["best"]} if group["best"] else {}
    for split, scores in sorted(group["metrics"].items(), reverse=True):
        if metric in scores and not (split == "train" and group["best"]):
            shown[f"last {split} {metric}"] = scores[metric]
    return shown


def _cell(spread: Mapping[str, Any], count: int) -> str:
    text = "not finite" if spread["mean"] is None else f"{spread['mean']:.4g}"
    text += "" if spread["std"] is None else f" ± {spread['std']:.2g}"
    return text if spread["count"] == count else f"{text} ({spread['count']} of {count})"

"""Places that `sync` sends to, and what they then hold. Nothing here leaves loopback."""

import html
import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from tests.rigs.wandb_server import WandbServer

_NOWHERE = "http://127.0.0.1:9"


def isolate(patch, root):
    """Before either client is imported: no telemetry, and none of the developer's own settings."""
    for name in [name for name in os.environ if re.match("MLFLOW_|WANDB_", name)]:
        patch.delenv(name)
    variables = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{root}/mlflow.db",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_MODE": "offline",
        "WANDB_BASE_URL": _NOWHERE,
        "WANDB__STATS_COREWEAVE_METADATA_BASE_URL": _NOWHERE,
        "NETRC": root / "netrc",
        "XDG_CACHE_HOME": root / "cache",
        **dict.fromkeys(("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), root / "wandb"),
    }
    for name, value in variables.items():
        patch.setenv(name, str(value))


@dataclass
class Held:
    """One run of a tracker."""

    id: str
    name: str = ""
    state: str = ""  # the tracker's own
    points: list = field(default_factory=list)  # of (split/metric, step, value), with any doubles
    settings: dict = field(default_factory=dict)  # as text
    outcome: dict = field(default_factory=dict)  # as text
    files: list = field(default_factory=list)  # of (name, step, a picture's bytes or a text)


class MlflowStore:
    """Read with SQL. All tests share the database, whose making takes seconds."""

    to = "mlflow"

    def __init__(self, patch, root):
        self._database = os.environ["MLFLOW_TRACKING_URI"].removeprefix("sqlite:///")
        self.variable = "MLFLOW_EXPERIMENT_NAME"
        patch.setenv(self.variable, root.name)

    def runs(self):
        with closing(sqlite3.connect(self._database)) as database:
            found = database.execute(
                "select run_uuid, r.name, status, artifact_uri from runs r join experiments e "
                "using (experiment_id) where e.name = ? and r.lifecycle_stage = 'active'",
                [os.environ[self.variable]],
            )
            return [self._held(database, *row) for row in found.fetchall()]

    def close(self):
        pass

    def _held(self, database, run, name, state, artifacts):
        def rows(columns, table):
            return list(
                database.execute(f"select {columns} from {table} where run_uuid = ?", [run])
            )

        points = [
            (key, step, float("nan") if is_nan else value)
            for key, step, value, is_nan in rows("key, step, value, is_nan", "metrics")
            if key not in ("epoch", "examples", "elapsed")
        ]
        tags = {key.removeprefix("ringleader."): x for key, x in rows("key, value", "tags")}
        files = [
            (
                x.parent.name,
                int(x.stem[5:]),
                x.read_text() if x.suffix == ".txt" else x.read_bytes(),
            )
            for x in Path(artifacts.removeprefix("file://")).glob("*/*/step-*")
        ]
        return Held(run, name, state, points, dict(rows("key, value", "params")), tags, files)


class WandbOffline:
    """Read by W&B's own program."""

    to, variable = "wandb", "WANDB_PROJECT"

    def __init__(self, patch, root):
        self.folder = root / "wandb"
        patch.setenv("WANDB_DIR", str(root))
        patch.setenv(self.variable, "first")

    def runs(self):
        core = Path(find_spec("wandb").origin).parent / "bin" / "wandb-core"
        runs = {}
        for path in self.folder.glob("offline-run-*/*.wandb"):
            command = [core, "leet", "inspect", "--no-observability", "--json", "--run-file", path]
            lines = subprocess.run([*command, self.folder], capture_output=True, check=True).stdout
            records = [json.loads(line) for line in lines.splitlines()]
            first = next(x["run"] for x in records if x["type"] == "run")
            if first["project"] == os.environ[self.variable]:
                parts = runs.setdefault(first["run_id"], [])
                parts.append((first["start_time"], path.parent / "files", records))
        return [self._held(name, sorted(parts)) for name, parts in runs.items()]

    def close(self):
        import wandb

        wandb.teardown()

    def _held(self, run, parts):
        name, code, history, config, summary, files = "", 0, [], {}, {}, {}
        for _, folder, records in parts:
            files |= {str(x.relative_to(folder)): x.read_bytes() for x in folder.rglob("*.*")}
            for kind, record in ((x["type"], x[x["type"]]) for x in records):
                name = name or record.get("display_name", "")
                code = record.get("exit_code", 0) if kind == "exit" else code
                history += [record["item"]] if kind == "history" else []
                config |= record.get("update", {}) if kind == "config" else {}
                summary |= record.get("update", {}) if kind == "summary" else {}
        state = "failed" if code else "finished"
        return _of_wandb(run, name, state, history, config, summary, files)


class WandbOnline(WandbOffline):
    def __init__(self, patch, root):
        super().__init__(patch, root)
        self.server = WandbServer()
        patch.setenv("WANDB_MODE", "online")
        patch.setenv("WANDB_BASE_URL", self.server.url)
        patch.setenv("WANDB_API_KEY", "0" * 40)

    def runs(self):
        ours = [
            x
            for x in self.server.runs.values()
            if x["projectName"] == os.environ[self.variable] and "superseded" not in x["tags"]
        ]
        return [
            _of_wandb(
                *(run[name] for name in ("name", "displayName", "state")),
                list(map(json.loads, run["history"])),
                {name: x["value"] for name, x in json.loads(run["config"]).items()},
                json.loads(run["summaryMetrics"]),
                {name.partition("/")[2]: content for name, content in self.server.files.items()},
            )
            for run in ours
        ]

    def close(self):
        super().close()
        self.server.shutdown()
        self.server.server_close()


def _of_wandb(run, name, state, history, config, summary, files):
    steps = [row["_step"] for row in history]
    assert steps == list(range(len(history))), steps
    held = Held(run, name, state, settings=_as_text(config))
    held.outcome = _as_text({x.removeprefix("ringleader/"): summary[x] for x in summary})
    for row in history:
        for key, value in row.items():
            kind, _, rest = key.partition("/")
            if kind not in ("pictures", "texts"):
                held.points += [(key, row["step"], float(value))] if rest else []
            elif (
                path := value["path"]
                if isinstance(value, dict)
                else key.endswith(".path") and value
            ):
                content = files[path]
                if kind == "texts":
                    content = html.unescape(re.search("<pre.*?>([^<]*)</pre>", content.decode())[1])
                held.files.append((rest.removesuffix(".path"), row["step"], content))
    return held


def _as_text(values):
    known = {name: x for name, x in values.items() if x is not None}
    return {name: x if isinstance(x, str) else json.dumps(x) for name, x in known.items()}

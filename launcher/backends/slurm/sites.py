"""Site profiles: what one cluster wants in a batch script. docs/sites.md describes the keys."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.fields import (
    AnyCase,
    Count,
    Megabytes,
    Prose,
    Seconds,
    Section,
    Text,
    TimeLimit,
    Whole,
)
from ringleader.configs.reading.document import Document, Key, read_document
from ringleader.configs.reading.extends import read_chain
from ringleader.configs.reading.validation import validate
from ringleader.launcher.messages import tell

GENERIC = "generic"
LONGEST_CHAIN = 100


class SiteError(UsageError):
    """A site's set-up, container or Python fails on this host."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}\n{remedy}")
        self.cause, self.remedy = cause, remedy


def _as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list) else [value]


def _as_words(value: Any) -> Any:
    return value.split() if isinstance(value, str) else _as_list(value)


def _as_signal(value: Any) -> Any:
    return value.upper().removeprefix("SIG") if isinstance(value, str) else value


Lines = Annotated[list[Text], BeforeValidator(_as_list)]
Words = Annotated[list[Text], BeforeValidator(_as_words)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Node(Section):
    gpus: Whole | None = None
    cores: Count | None = None  # those that a job may use
    cores_per_gpu: Count | None = None
    memory: Megabytes | None = None  # to ask for
    memory_per_gpu: Megabytes | None = None


class Gpus(Section):
    request: Annotated[Literal["gres", "per_node", "per_task", "srun", "none"], AnyCase] = "gres"
    type: Text | None = None
    extras: Words = []
    variable: Variable = "CUDA_VISIBLE_DEVICES"
    visible: Annotated[Literal["as_given", "all", "one"], AnyCase] = "as_given"


class Limits(Section):
    min_nodes: Count = 1
    max_nodes: Count | None = None
    max_gpus: Whole | None = None
    max_time: TimeLimit | None = None
    max_jobs: Count | None = None  # of one user, waiting and running


class SetupStep(Section):
    purge: Annotated[Literal["plain", "force"] | None, AnyCase] = None
    use: Text | None = None
    load: Words = []
    activate: Text | None = None
    run: Text | None = None
    compute_only: bool = False

    def __str__(self) -> str:
        """As the profile has it, on one line."""
        ((key, value),) = self._actions.items()
        return f"{key}: {' '.join(value if isinstance(value, list) else value.split())}"

    @property
    def _actions(self) -> dict[str, str | list[str]]:
        return {key: value for key, value in self if value and key != "compute_only"}

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if len(self._actions) != 1:
            raise ValueError("a step is exactly one of purge, use, load, activate and run")
        return self


class Environment(Section):
    set: dict[Variable, Text] = {}
    prepend: dict[Variable, Text] = {}
    unset: Annotated[list[Variable], BeforeValidator(_as_words)] = []


class Launcher(Section):
    kind: Annotated[Literal["srun", "mpirun", "horovodrun", "command"], AnyCase] = "srun"
    command: Words = []
    flags: Words = []
    pmi: Text | None = "auto"  # null leaves the choice to the site's own default

    @model_validator(mode="after")
    def _has_its_command(self) -> Self:
        if (self.kind == "command") != bool(self.command):
            raise ValueError("`kind: command` and `command: [...]` go together")
        return self


class Hooks(Section):
    job: Lines = []
    node: Lines = []
    rank: Lines = []


class Container(Section):
    prefix: Words = []
    setup: list[SetupStep] = []
    srun_flags: Words = []


class Network(Section):
    interface: Text | None = None
    host_suffix: Annotated[str, Field(pattern=r"^[\w.-]*$")] = ""


class Continuation(Section):
    by: Annotated[Literal["requeue", "chain", "none"], AnyCase] = "requeue"
    signal: Annotated[Literal["USR1", "USR2", "HUP", "URG"], BeforeValidator(_as_signal)] = "USR1"
    lead_time: Seconds | None = None
    jobs: Annotated[Count, Field(le=LONGEST_CHAIN)] = 4  # the length of a chain


class Site(Section):
    name: Text
    description: Prose = ""
    notes: Lines = []
    retired: Text | None = None  # when, and what has taken its place
    account: Text = "$account"
    needs_account: bool = False
    billing: Annotated[Literal["share", "node"], AnyCase] = "share"
    partition: Text | None = None
    qos: Text | None = None
    constraint: Text | None = None
    time: TimeLimit | None = None
    node: Node = Field(default_factory=Node)
    gpus: Gpus = Field(default_factory=Gpus)
    limits: Limits = Field(default_factory=Limits)
    directives: Lines = []
    omit: Words = []
    forbid: Words = []
    sbatch_args: Words = []
    login_shell: bool = False
    compute_only: bool = False
    setup: list[SetupStep] = []
    environment: Environment = Field(default_factory=Environment)
    python: Text | None = None
    launcher: Launcher = Field(default_factory=Launcher)
    hooks: Hooks = Field(default_factory=Hooks)
    container: Container = Field(default_factory=Container)
    network: Network = Field(default_factory=Network)
    continuation: Continuation = Field(default_factory=Continuation)

    @property
    def uses_own_python(self) -> bool:
        """Whether the ranks get just the environment from which the job is submitted."""
        return not (self.python or self.setup or self.container.prefix or self.container.srun_flags)

    @property
    def out_of_reach(self) -> str | None:
        """Why the ranks' Python is not to be started on a login node."""
        if self.compute_only:
            return "its set-up is compute_only"
        for step in (*self.setup, *self.container.setup):
            if step.compute_only:
                return f"`{step}` is compute_only"
        return "its container starts only under srun" if self.container.srun_flags else None

    @model_validator(mode="after")
    def _has_srun_where_it_needs_it(self) -> Self:
        if self.launcher.kind != "srun" and (
            self.container.srun_flags or self.gpus.request == "srun"
        ):
            raise ValueError("container.srun_flags and `gpus.request: srun` need the srun launcher")
        return self


def shipped_sites() -> dict[str, Path]:
    folder = Path(str(files("ringleader.slurm") / "sites"))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def variant_names(path: Path) -> list[str]:
    return list(read_document(path).data.get("variants", ()))


def locate(reference: str, folder: Path) -> str:
    """`NAME[:VARIANT]` or `FILE[:VARIANT]`, spelt so that it means the same from anywhere."""
    path, variant = _find(reference, folder)
    name = path.stem if path in shipped_sites().values() else os.path.abspath(path)
    return f"{name}:{variant}" if variant else name


def load_site(reference: str, folder: Path = Path()) -> Site:
    path, variant = _find(reference, folder)
    document, chain = Document(), read_chain(path, _find_base, "site")
    if not chain[0][1].data:
        raise UsageError(
            f"the site profile {chain[0][0]} is empty; `ringleader doctor` drafts one, and "
            f"--site {GENERIC} needs none"
        )
    for _, own in chain:
        document = Document(_merged(document.data, own.data), document.origins | own.origins)
    variants = document.data.pop("variants", None) or {}
    if not (isinstance(variants, dict) and all(isinstance(v, dict) for v in variants.values())):
        raise document.error(("variants",), "expected names, each with the settings it changes")
    document.data["name"] = f"{path.stem}:{variant}" if variant else path.stem
    if variant:
        if variant not in variants:
            hint = suggestion(variant, variants)
            raise UsageError(f"the site {path.stem} has no variant {variant}; {hint}")
        inside: Key = ("variants", variant)
        document.data = _merged(document.data, variants[variant])
        document.origins |= {k[2:]: at for k, at in document.origins.items() if k[:2] == inside}
    return validate(Site, document)


def warn_if_retired(site: Site) -> None:
    if site.retired:
        tell(f"warning: the site {site.name} is retired: {site.retired}")


def _find(reference: str, folder: Path) -> tuple[Path, str]:
    shipped = shipped_sites()
    stem, _, variant = reference.rpartition(":")
    for name, chosen in ((reference, ""), (stem, variant)):
        if name in shipped:
            return shipped[name], chosen
        if os.path.isfile(path := folder / os.path.expanduser(name)):
            return path, chosen
        if name.lower() in shipped:
            return shipped[name.lower()], chosen
    hint = suggestion(stem or reference, shipped)
    raise UsageError(f"{reference} is neither a site's file nor a shipped site; {hint}")


def _find_base(reference: str, folder: Path) -> Path:
    path, variant = _find(reference, folder)
    if variant:
        raise UsageError("extend the whole site; --site then names the variant")
    return path


def _merged(base: Any, own: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    if own.get("memory") is not None:  # which an inherited amount for each GPU would overrule
        base = {name: value for name, value in base.items() if name != "memory_per_gpu"}
    return base | {name: _merged(base.get(name), value) for name, value in own.items()}

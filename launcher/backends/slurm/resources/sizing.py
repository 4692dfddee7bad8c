"""A job's share of each node: what the user and the profile leave open, from what Slurm reports."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from ringleader.configs.errors import UsageError, suggestion
from ringleader.configs.loader import Loaded
from ringleader.configs.units import parse_megabytes
from ringleader.launcher.backends.slurm.resources.candidates import Candidates
from ringleader.launcher.backends.slurm.resources.survey import NodeKind, Partition
from ringleader.launcher.backends.slurm.sbatch_options import gpus_per_node, option_name
from ringleader.launcher.backends.slurm.sites import Site

# For a rank without a GPU, on a node that others share. Each core more is billed.
_CORES_WITHOUT_GPU = 4
_MIG = re.compile(r"\d+g\.\d+gb")
_MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
_ONE_THREAD_HINTS = {"nomultithread", "compute_bound", "memory_bound"}


@dataclass(frozen=True)
class Share:
    """Of one node."""

    ranks: int
    gpus: int
    gpu_type: str | None
    cpus_per_rank: int | None  # as Slurm counts them
    memory: int | None  # megabytes to ask for
    threads: int | None  # how many of those CPUs a core is, if that is known
    memory_option: str | None  # by which the user or the profile asks for memory instead
    default_memory: int | None  # what Slurm gives unasked, if that is known
    whole_node: bool  # is billed
    billed_gpus: int | None  # None for all of a node's, however many
    without_gpus: str | None  # why, unless the user said so
    doubt: str | None  # why it is not known whether the job should have GPUs
    warnings: tuple[str, ...]


class Sizing:
    def __init__(
        self,
        loaded: Loaded,
        site: Site,
        options: Mapping[str, str],
        nodes: Candidates,
        for_cpus: bool,
    ) -> None:
        """`options` are sbatch's. `for_cpus`: the ranks' Horovod cannot use GPUs."""
        self._loaded, self._wanted = loaded, loaded.config.resources
        self._site, self._options, self._nodes = site, options, nodes
        self._omitted = set(map(option_name, [*site.omit, *site.forbid]))
        # Whether it is for Slurm to say how many GPUs the job takes.
        self._open = self._wanted.gpus_per_node is None and site.node.gpus is None
        self._for_cpus = self._open and for_cpus and not self._wanted.gpu_type
        self._whole = (
            site.billing == "node"
            or options.get("--exclusive") in ("", "exclusive", "topo")
            or any(partition.gives_whole_nodes for partition in nodes.partitions)
        )
        self._allotting = [one for one in nodes.partitions if one.allots_memory]
        self._memory_option = next((name for name in _MEMORY_OPTIONS if name in options), None)
        self._warnings: list[str] = []

    def share(self) -> Share:
        gpu_type = self._gpu_type()
        ranks, gpus = self._counts(gpu_type)
        kinds = [kind for kind in self._nodes.kinds if kind.count(gpu_type) >= gpus]
        cpus = self._wanted.cpus_per_rank or self._cpus(kinds, ranks, gpus)
        threads = {self._threads(kind) for kind in kinds}
        option = self._memory_option
        held = min((k.cores * self._threads(k) for k in kinds), default=0) if self._whole else 0
        default = self._default_memory(max(held, ranks * (cpus or 1)), gpus)
        memory = self._wanted.memory
        if memory is None and not option:
            memory = self._memory(kinds, ranks * (cpus or 1), gpus, default)
        self._warn(kinds, gpus, gpu_type)
        return Share(
            ranks=ranks,
            gpus=gpus,
            gpu_type=gpu_type if gpus else None,
            cpus_per_rank=cpus,
            memory=memory,
            threads=threads.pop() if len(threads) == 1 else None,
            memory_option=option and f"{option}={self._options[option]}",
            default_memory=default,
            whole_node=self._whole,
            billed_gpus=self._billed_gpus(kinds, ranks, gpus),
            without_gpus=None if gpus else self._without_gpus(),
            doubt=self._doubt(),
            warnings=tuple(self._warnings),
        )

    def _gpu_type(self) -> str | None:
        asked, nodes = self._wanted.gpu_type, self._nodes
        if self._wanted.gpus_per_node == 0 or self._for_cpus:
            return None
        if asked and self._site.gpus.request == "none":
            raise self._error("gpu_type", f"the site {self._site.name} takes no request for GPUs")
        types = {name for kind in nodes.kinds for name in kind.gpus}
        if asked and nodes.kinds and asked not in types:
            raise self._error("gpu_type", self._lacking(asked, types - {""}))
        if named := asked or self._site.gpus.type:
            return named
        whole = {name for name in types if not _MIG.search(name)}
        if whole == types or len(types) == 1 or self._site.gpus.request == "none":
            return None
        if len(whole) == 1 and "" not in whole:
            return whole.pop()
        raise self._error(
            "gpu_type",
            f"{nodes.label} has {', '.join(sorted(types - {''}))}, and a job that names no type "
            "may get MIG slices; choose with --gpu-type",
        )

    def _lacking(self, asked: str, types: set[str]) -> str:
        partitions = self._nodes.survey.partitions
        others = [one.name for one in partitions if any(asked in k.gpus for k in one.kinds)]
        others = [name for name in others if name not in {p.name for p in self._nodes.partitions}]
        hint = suggestion(asked, types) if types else "Slurm names no type there"
        return f"{self._nodes.label} has no GPU of the type {asked}; " + (
            f"try --partition {others[0]}" if others else hint
        )

    def _counts(self, gpu_type: str | None) -> tuple[int, int]:
        """Ranks and GPUs. Unless told, as many as every node with GPUs has."""
        wanted, own = self._wanted, self._site.node.gpus
        counts = {kind.count(gpu_type) for kind in self._nodes.kinds} - {0}
        most = max(counts, default=0) if own is None else own
        if (gpus := wanted.gpus_per_node) is not None:
            if 0 < most < gpus:
                where = self._nodes.label if own is None else f"the site {self._site.name}"
                raise self._error("gpus_per_node", f"a node of {where} has {most} GPUs, not {gpus}")
            return wanted.ranks_per_node or gpus or 1, gpus
        if self._for_cpus:
            return wanted.ranks_per_node or 1, 0
        types = [gpu_type] if gpu_type else [name for k in self._nodes.kinds for name in k.gpus]
        # NCCL does not work between MIG slices.
        sliced = any(map(_MIG.search, types))
        usual = 1 if sliced else min(counts, default=0) if own is None else own
        ranks = wanted.ranks_per_node or min(usual, self._site.limits.max_gpus or usual) or 1
        return ranks, min(ranks, most or (ranks if wanted.gpu_type else 0))

    def _threads(self, kind: NodeKind) -> int:
        if (asked := self._options.get("--threads-per-core", "")).isdecimal():
            return max(1, min(kind.threads, int(asked)))
        hints = self._options.get("--hint", "").split(",")
        return kind.threads if _ONE_THREAD_HINTS.isdisjoint(hints) else 1

    def _cpus(self, kinds: list[NodeKind], ranks: int, gpus: int) -> int | None:
        node = self._site.node
        unasked = "--cpus-per-task" in self._omitted or "--cpus-per-gpu" in self._options
        assured = self._whole or any("cpus_per_rank" in text for text in self._site.directives)
        if unasked and not (assured and "--cpus-per-task" in self._omitted):
            return None  # srun could ask for more than the job gets; the ranks divide all of that
        divided = node.cores and node.cores // max(ranks, node.gpus or 0)
        if stated := (node.cores_per_gpu if gpus else None) or divided:
            # The profile may count threads that this job goes without.
            fits = [kind.cores // ranks * self._threads(kind) for kind in kinds]
            return min(stated, max(fits, default=0) or stated)
        if not kinds:
            return None

        def fair(kind: NodeKind) -> int:
            cores = kind.cores // (ranks if self._whole else max(ranks, kind.count()))
            if not (gpus or self._whole):
                cores = min(cores, _CORES_WITHOUT_GPU)
            cpus = cores * self._threads(kind)
            # Slurm refuses a job whose CPUs bring more memory than a node has.
            return min(cpus, max(1, kind.memory // (ranks * per_cpu))) if per_cpu else cpus

        per_cpu = self._memory_per_cpu(gpus)
        shares = [share for share in map(fair, kinds) if share] or [1]
        if gpus and not self._whole:
            defaults = (one.job_default("DefCpuPerGPU") for one in self._nodes.partitions)
            shares += filter(None, defaults)
        cpus, threads = min(shares), max(map(self._threads, kinds))
        return cpus - cpus % threads or cpus

    def _memory_per_cpu(self, gpus: int) -> int:
        """The megabytes that come with each CPU; 0 where the job's memory is set in another way."""
        node = self._site.node
        with suppress(KeyError, ValueError):  # sbatch reports a bad amount
            return parse_megabytes(self._options["--mem-per-cpu"]) * bool(self._allotting)
        stated = (self._wanted.memory, node.memory, node.memory_per_gpu if gpus else None)
        if any(amount is not None for amount in stated) or self._memory_option:
            return 0
        amounts = (
            partition.amounts("DefMemPer").get("CPU", 0)
            for partition in self._allotting
            if not (gpus and partition.job_default("DefMemPerGPU"))
        )
        return max(amounts, default=0)

    def _default_memory(self, cpus: int, gpus: int) -> int | None:
        def default(partition: Partition) -> int:
            per_gpu = partition.job_default("DefMemPerGPU") or 0
            per = partition.amounts("DefMemPer")
            return per_gpu * gpus or per.get("CPU", 0) * cpus or per.get("Node", 0)

        return min(map(default, self._allotting), default=0) or None

    def _memory(
        self, kinds: list[NodeKind], cpus: int, gpus: int, default: int | None
    ) -> int | None:
        node = self._site.node
        if gpus and node.memory_per_gpu:
            return node.memory_per_gpu * gpus
        # A profile that gives the cores follows the site's guide, which may allot memory by them.
        by_site = default or node.cores or node.cores_per_gpu or "--mem" in self._omitted
        if node.memory is not None or by_site or self._whole or not (self._allotting and kinds):
            return node.memory
        # With no default, Slurm would give the job all of a shared node's memory.
        amounts = [
            k.memory * min(1.0, max(cpus / (k.cores * self._threads(k)), gpus / (k.count() or 1)))
            for k in kinds
        ]
        for partition in self._nodes.partitions:
            most = partition.amounts("MaxMemPer")
            amounts += [amount * (cpus if unit == "CPU" else 1) for unit, amount in most.items()]
        return int(min(amounts)) or None

    def _billed_gpus(self, kinds: list[NodeKind], ranks: int, gpus: int) -> int | None:
        """Options of the user's own may ask for more than the settings do."""
        asked = max(gpus, gpus_per_node(self._options, self._wanted.nodes, ranks))
        if not self._whole:
            return asked
        present = [kind.count() for kind in kinds]
        if self._site.node.gpus is not None:
            present.append(self._site.node.gpus)
        return max(asked, *present) if present else None

    def _doubt(self) -> str | None:
        survey = self._nodes.survey
        anywhere = survey.silence or any(k.gpus for p in survey.partitions for k in p.kinds)
        matters = self._open and anywhere and not (self._for_cpus or self._wanted.gpu_type)
        return self._nodes.unknown if matters else None

    def _without_gpus(self) -> str | None:
        if self._for_cpus and any(kind.gpus for kind in self._nodes.kinds):
            return "Horovod was built for CPUs; see `ringleader setup --gpu`"
        if not (self._open and self._nodes.kinds):
            return None
        partitions = self._nodes.survey.partitions
        others = [one.name for one in partitions if any(kind.gpus for kind in one.kinds)]
        return f"{self._nodes.label} has none; {others[0]} has" if others else None

    def _warn(self, kinds: list[NodeKind], gpus: int, gpu_type: str | None) -> None:
        types = sorted({name for kind in kinds for name in kind.gpus} - {""})
        if gpus and not gpu_type and len(types) > 1:
            self._warnings.append(
                f"{self._nodes.label} has {', '.join(types)}, and the job may get any mix of them; "
                "--gpu-type chooses one"
            )
        if unknown := self._nodes.unknown:
            self._warnings.append(
                f"{unknown}, so cores, memory and cost come only from the settings and the profile"
            )

    def _error(self, key: str, problem: str) -> UsageError:
        return self._loaded.document.error(("resources", key), problem)

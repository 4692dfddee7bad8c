"""What `submit` tells of a job: its size, cores, memory, time limit and greatest cost."""

from collections.abc import Sequence

from ringleader.configs.errors import UsageError
from ringleader.configs.units import counted, in_words
from ringleader.launcher.backends.slurm import commands
from ringleader.launcher.backends.slurm.resources.request import WARNING_JITTER_SECONDS, Request
from ringleader.launcher.backends.slurm.sbatch_options import gpus_per_node, typed_lines, values
from ringleader.launcher.messages import tell
from ringleader.launcher.outage import Unanswered

_START_UP_SECONDS = 60
# In megabytes for a rank. With less, TensorFlow leaves little room for a model and its input.
_LEAST_MEMORY, _LEAST_MEMORY_WITH_GPU = 2048, 4096


def refuse_if_in_doubt(request: Request) -> None:
    if doubt := request.share.doubt:
        raise UsageError(
            f"it is not known whether the job's nodes have GPUs ({doubt}); name a --partition, or "
            "set resources.gpus_per_node, to 0 for none"
        )


def cautions(request: Request) -> list[str]:
    """What a printed script's reader should know too."""
    share = request.share
    found = [*share.warnings, request.start and request.start.warning]
    if share.doubt:
        found.append("the script asks for no GPUs; resources.gpus_per_node does")
    own = gpus_per_node(values(typed_lines(request.extra)), request.nodes, share.ranks)
    if own not in (0, share.gpus):
        found.append(
            f"--sbatch-arg asks for {counted(own, 'GPU')} on each node, but the job is sized for "
            f"{share.gpus}; resources.gpus_per_node sets ranks and cores to match"
        )
    if share.ranks > 1 and share.threads and (share.cpus_per_rank or 0) % share.threads:
        found.append(
            f"a core here is {share.threads} of Slurm's CPUs, so only a multiple of that in "
            "resources.cpus_per_rank gives each rank whole cores of its own"
        )
    least = share.ranks * (_LEAST_MEMORY_WITH_GPU if share.gpus else _LEAST_MEMORY)
    if share.memory is None and not share.memory_option and (share.default_memory or least) < least:
        found.append(
            f"Slurm's default gives {counted(share.ranks, 'rank')} on a node only "
            f"{_gigabytes(share.default_memory or 0)} of memory; resources.memory asks for more"
        )
    return [text for text in found if text]


def warn(request: Request) -> None:
    for note in request.site.notes:
        tell(f"note: {note}")
    working = request.time and request.time - request.margin - WARNING_JITTER_SECONDS
    if working is not None and working < _START_UP_SECONDS:
        tell(
            f"warning: saving starts {in_words(request.margin)} before the time limit, which may "
            "leave a job no time to train; raise --time, or lower resources.save_margin"
        )


def describe(
    request: Request, ids: Sequence[str], runs: int = 1, cluster: str | None = None
) -> list[tuple[str, str]]:
    """The size, time limit and greatest cost of what was queued, as rows of a table."""
    time, whose, unlimited = request.time, "", "none"
    if time is None:
        whose = " (the partition's own; --time sets another)"
        try:
            entries = commands.queued(ids[:1], cluster) or ()
        except Unanswered:  # the job is queued all the same
            entries, unlimited = (), "the partition's own"
        time = next((entry.time_limit for entry in entries), None)
    after = {
        "requeue": "requeues itself",
        "chain": f"goes on in a chain of {counted(request.links, 'job')}",
        "none": "waits for `ringleader resume`",
    }[request.site.continuation.by]
    ending = f"{in_words(request.margin)} before that, it saves and {after}"
    limit = f"{in_words(time)}{whose}; {ending}" if time else unlimited
    return [
        ("size", _size(request)),
        ("cores", _cores(request)),
        ("memory", _memory(request)),
        ("time limit", limit),
        ("cost", cost(request, time, runs)),
    ]


def _size(request: Request) -> str:
    share = request.share
    size = f"{counted(request.ranks, 'rank')} on {counted(request.nodes, 'node')}"
    if not share.gpus:
        return f"{size}, no GPUs ({share.without_gpus or 'resources.gpus_per_node'})"
    kind = f"{share.gpu_type} GPU" if share.gpu_type else "GPU"
    return f"{size} with {counted(request.nodes * share.gpus, kind)}"


def _cores(request: Request) -> str:
    cpus, threads = request.cpus_per_rank, request.share.threads
    if cpus is None:
        return "the ranks divide those that Slurm gives the job (resources.cpus_per_rank)"
    amount = f"{counted(cpus, 'CPU')} for each rank"
    if threads and cpus % threads:
        amount += f", at {threads} to a core"
    elif threads:
        counts = f", which Slurm counts as {cpus} CPUs" if threads > 1 else ""
        amount = f"{cpus // threads} for each rank{counts}"
    return f"{amount} (resources.cpus_per_rank)"


def _memory(request: Request) -> str:
    share = request.share
    if share.memory is not None:
        amount = (
            f"{_gigabytes(share.memory)} on each node" if share.memory else "all of each node's"
        )
    elif share.memory_option:
        return f"as {share.memory_option} asks"
    elif share.default_memory:
        amount = f"{_gigabytes(share.default_memory)} on each node, by Slurm's default"
    else:
        amount = "the site's default"
    return f"{amount} (resources.memory)"


def _gigabytes(megabytes: int) -> str:
    return f"{round(megabytes / 1024, 2):,g} GB"


def cost(request: Request, time: float | None, runs: int = 1) -> str:
    """`time` is one job's limit."""

    def amount(seconds: float) -> str:
        hours, gpus = seconds / 3600 * request.nodes * runs, request.share.billed_gpus
        if gpus is None:
            return f"{_hours(hours, 'node')} with all of the nodes' GPUs"
        on_gpus = _hours(hours * gpus, "GPU")
        return on_gpus if gpus else f"{on_gpus} and {_hours(hours, 'node')}"

    whole = "; whole nodes are billed" if request.share.whole_node else ""
    bounds = [] if request.budget is None else [60 * -(-request.budget // 60)]
    if time and request.site.continuation.by != "requeue":
        bounds.append(time * request.links)
    if bounds:
        return f"at most {amount(min(bounds))}, continuations included{whole}"
    each = f"at most {amount(time)} for each job, but " if time else ""
    return f"{each}no cap on the total; resources.max_total_time sets one{whole}"


def _hours(hours: float, of: str) -> str:
    """Rounded upwards, since it is a bound."""
    number = f"{-(-round(hours * 100, 6) // 1) / 100:,.2f}".rstrip("0").removesuffix(".")
    return f"{number} {of}-hour{'s' * (number != '1')}"

"""A job's share of a node and its cost, on clusters that the test cluster cannot be made into."""

import pytest

from ringleader.configs.errors import UsageError
from ringleader.launcher.backends.slurm import planning
from ringleader.launcher.backends.slurm.resources import quote
from ringleader.launcher.backends.slurm.resources.candidates import may_meet
from ringleader.launcher.backends.slurm.script.directives import directives
from ringleader.launcher.backends.slurm.script.starter import ScriptStarter
from ringleader.launcher.jobs.job import training_job
from tests.rigs.slurm_jobs import no_slurm

SINFO = """\
cpu*|128|2:32:2|256000|(null)|(null)|c[1-9]
gpu|96|2:24:2|512000|gpu:a100:4(S:0-1),nvme:3600|(null)|g[1-4]
cores|48|2:24:2|512000|gpu:4|(null)|h1
mig|64|2:16:2|512000|gpu:1g.5gb:14(S:0),gpu:a100_3g.20gb:4(S:1)|(null)|m1
uneven|64|2:16:2|512000|gpu:v100:4|(null)|u1
uneven|64|2:16:2|512000|gpu:v100:8|(null)|u2"""


@pytest.fixture
def plan(request, monkeypatch, tmp_path):
    folder = request.getfixturevalue(no_slurm.__name__)
    monkeypatch.setattr(planning, "_horovod_is_for_cpus", lambda: False)

    def make(resources="", *extra, site="", sinfo=f"echo '{SINFO}'", scontrol="", of="--all"):
        scontrol = f"[ $1 = {of} ] && echo '{scontrol}'"
        scripts = {"sinfo": sinfo, "scontrol": scontrol, "srun": "echo pmix"}
        for name, script in scripts.items():
            (folder / name).unlink()
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        (tmp_path / "site.yaml").write_text(f"extends: generic\n{site}")
        settings = f"resources={{site: {tmp_path / 'site.yaml'}, time: 1h, {resources}}}"
        return planning.Planner(extra).request(training_job("quickstart", [settings], None), 0)

    return make


def asked(request):
    return {" ".join(line) for line in directives(request, "name")}


@pytest.mark.parametrize(
    ("resources", "extra", "ranks", "gpus", "cpus"),
    [
        ("", (), 1, 0, 8),
        ("ranks_per_node: 32", (), 32, 0, 4),
        ("ranks_per_node: 2", ("--exclusive",), 2, 0, 64),
        ("partition: gpu", (), 4, 4, 24),
        ("partition: gpu", ("--hint=nomultithread",), 4, 4, 12),
        ("partition: gpu, ranks_per_node: 1", (), 1, 1, 24),
        ("", ("-p gpu",), 4, 4, 24),
        ("partition: cores", (), 4, 4, 12),
        ("partition: mig, gpu_type: 1g.5gb", (), 1, 1, 2),
        ("partition: uneven", (), 4, 4, 8),
        ("partition: uneven, ranks_per_node: 8", (), 8, 8, 8),
        ("partition: uneven", ("--exclude=u2",), 4, 4, 16),
    ],
)
def test_the_share_fits_every_node_that_the_job_may_get(plan, resources, extra, ranks, gpus, cpus):
    share = plan(resources, *extra).share
    assert (share.ranks, share.gpus, share.cpus_per_rank) == (ranks, gpus, cpus)


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ("partition: gpu, ranks_per_node: 5", "need a GPU each"),
        ("partition: gpu, gpus_per_node: 5", "partition gpu has 4 GPUs, not 5"),
        ("partition: mig", "may get MIG slices"),
        ("gpu_type: a100", "cpu has no GPU of the type a100; try --partition gpu"),
    ],
)
def test_what_the_partition_cannot_give_is_refused(plan, resources, message):
    with pytest.raises(UsageError, match=message):
        plan(resources)


def test_a_silent_sinfo_is_not_taken_for_a_cluster_without_gpus(plan):
    broken = "echo 'Access denied' >&2; exit 1"
    with pytest.raises(UsageError, match=r"not known whether .* GPUs \(Access denied\)"):
        quote.refuse_if_in_doubt(plan(sinfo=broken))
    assert plan("gpus_per_node: 0", sinfo=broken).share.doubt is None


def test_the_cluster_that_gets_the_job_is_the_one_that_is_asked(plan):
    sinfo = "[ $1 = --clusters=far ] && echo 'CLUSTER: far\nall*|8|1:8:1|1000|gpu:2|(null)|n1'"
    assert "--gres=gpu:2" in asked(plan("", "-M", "far", sinfo=sinfo))


@pytest.mark.parametrize("names", ["near,far", "all"])
@pytest.mark.parametrize("whole", ["near", "far"])
def test_the_cost_is_a_bound_on_each_cluster_that_may_get_the_job(plan, names, whole):
    row = "all*|8|1:8:1|1000|gpu:4|(null)|n1"
    answers = {
        "sinfo": f"echo 'CLUSTER: near\n{row}\n\nCLUSTER: far\n{row}'",
        "scontrol": "SelectType = select/linear",
    }
    request = plan("ranks_per_node: 1", "-M", names, of=f"--clusters={whole}", **answers)
    assert quote.cost(request, request.time).startswith("at most 4 GPU-hours")


def test_a_gres_for_a_disk_does_not_cost_the_job_its_gpus(plan):
    request = plan("partition: gpu", "--gres=nvme:100")
    assert directives(request, "name")[-1] == ["--gres=gpu:4,nvme:100"]


@pytest.mark.parametrize(
    ("option", "warned"),
    [("--gres=gpu:a100:2", True), ("--gpus=2", True), ("--gres=gpu:4", False), ("-x g1", False)],
)
def test_gpus_that_an_sbatch_arg_asks_for_are_not_belied_by_the_size(plan, option, warned):
    found = " ".join(quote.cautions(plan("partition: gpu", option)))
    assert ("asks for 2 GPUs on each node, but the job is sized for 4" in found) == warned
    assert bool(found) == warned


def test_srun_gets_the_cores_that_sbatch_is_not_asked_for(plan):
    site = "omit: [--cpus-per-task]\nnode: {cores_per_gpu: 6}"
    request = plan("partition: gpu", "--exclusive", site=site)
    assert "--cpus-per-task=6" not in asked(request)
    assert "--cpus-per-task=6" in ScriptStarter(request).launcher()


def test_a_profiles_threads_are_halved_for_a_job_that_uses_one_to_a_core(plan):
    request = plan("partition: gpu", "--threads-per-core=1", site="node: {cores_per_gpu: 24}")
    assert request.cpus_per_rank == 12


def test_a_partitions_own_default_for_a_gpu_is_kept_to(plan):
    request = plan("partition: gpu", scontrol="PartitionName=gpu JobDefaults=DefCpuPerGPU=16")
    assert request.cpus_per_rank == 16


@pytest.mark.parametrize(
    ("resources", "extra", "cpus"),
    [
        ("", (), 4),  # 256000 MB are enough for 5 CPUs, which are two whole cores
        ("", ("--mem-per-cpu=100G",), 2),
        ("ranks_per_node: 2", (), 2),
        ("memory: 8G", (), 8),
        ("cpus_per_rank: 8", (), 8),
    ],
)
def test_the_default_cores_bring_no_more_memory_than_a_node_has(plan, resources, extra, cpus):
    scontrol = "SelectTypeParameters = CR_CORE_MEMORY\nDefMemPerCPU = 50000"
    assert plan(resources, *extra, scontrol=scontrol).cpus_per_rank == cpus


def test_a_rank_with_few_cores_still_gets_its_gpus_share_of_the_memory(plan):
    resources = "partition: gpu, ranks_per_node: 1, cpus_per_rank: 2"
    assert plan(resources, scontrol="SelectTypeParameters = CR_CORE_MEMORY").share.memory == 128000


@pytest.mark.parametrize(
    ("resources", "extra"), [("partition: cores", ()), ("qos: long", ()), ("", ("-q long",))]
)
def test_a_profiles_limits_are_those_of_its_own_partition_and_qos(plan, resources, extra):
    site = "partition: gpu\nqos: short\nlimits: {max_time: 30 min}"
    with pytest.raises(UsageError, match="allows at most 30 minutes"):
        plan("partition: gpu", site=site)
    assert "--time=01:00:00" in asked(plan(resources, *extra, site=site))


@pytest.mark.parametrize(
    ("extra", "setting", "hours"),
    [
        ((), {}, 1),
        (("--exclusive=user",), {}, 1),
        (("--exclusive",), {}, 4),
        (("--gres=gpu:a100:3",), {}, 3),
        ((), {"site": "directives: [--exclusive]"}, 4),
        ((), {"site": "billing: node"}, 4),
        ((), {"scontrol": "SelectType              = select/linear"}, 4),
        ((), {"scontrol": "PartitionName=gpu Exclusive=NODE OverSubscribe=NO"}, 4),
    ],
)
def test_the_cost_counts_every_gpu_that_is_billed(plan, extra, setting, hours):
    request = plan("partition: gpu, ranks_per_node: 1", *extra, **setting)
    assert quote.cost(request, request.time).startswith(f"at most {hours} GPU-hour")


def test_the_cost_of_unknown_whole_nodes_names_no_number_of_gpus(plan):
    request = plan("gpus_per_node: 1", "--exclusive", sinfo="exit 1")
    assert quote.cost(request, request.time).startswith("at most 1 node-hour with all of the")


@pytest.mark.parametrize(
    ("constraint", "met"),
    [("a", True), ("a&c", False), ("c|a", True), ("a|c&d", False), ("a&(c|b)", True)],
)
def test_a_constraint_is_read_as_slurm_reads_it(constraint, met):
    assert may_meet(frozenset("ab"), constraint) == met

"""Site profiles, and what the shipped ones put into a script."""

import os
import subprocess

import pytest
import yaml

from ringleader.configs.errors import UsageError
from ringleader.launcher.backends.slurm.backend import Slurm
from ringleader.launcher.backends.slurm.request import settle
from ringleader.launcher.backends.slurm.shell import Shell
from ringleader.launcher.backends.slurm.sites import load_site, shipped_sites
from ringleader.launcher.jobs.job import training_job
from tests.rigs.slurm_jobs import directives_of, no_slurm, rendered, shellcheck

pytestmark = pytest.mark.usefixtures(no_slurm.__name__)
SITES = [
    name + variant
    for name, path in shipped_sites().items()
    for variant in ("", *(f":{v}" for v in yaml.safe_load(path.read_text()).get("variants", ())))
]


@pytest.fixture
def own(tmp_path):
    def write(text):
        (tmp_path / "mine.yaml").write_text(text)
        return str(tmp_path / "mine.yaml")

    return write


@pytest.mark.parametrize("name", SITES)
def test_a_shipped_site_gives_a_clean_script_and_says_that_it_is_untried(name):
    site = load_site(name)
    size = {"nodes": site.limits.min_nodes, "ranks_per_node": 2}
    shellcheck(rendered("train.batch_size=1024", site=name, account="p", **size))
    assert name == "generic" or "has not been run at the site" in site.notes[0]


@pytest.mark.parametrize(
    ("name", "wanted", "text"),
    [
        ("perlmutter", "--constraint=gpu --gpus-per-node=4 --cpus-per-task=32", "--unbuffered"),
        ("perlmutter:shifter", "--module=gpu,nccl-2.15", "shifter python3"),
        ("perlmutter:per-task", "--gpus-per-task=1", "SLURM_GPUS=8 srun"),
        ("jean-zay", "--account=p@gpu --partition=gpu_p1 --gres=gpu:4", "unset http_proxy"),
        ("jean-zay:h100", "--account=p@h100 --constraint=h100 --cpus-per-task=24", "arch/h100"),
        ("juwels-booster", "--partition=booster --cpus-per-task=12", "module --force purge"),
        ("csc:puhti-nvme", "--gres=gpu:v100:4,nvme:100 --mem=327680M", "$(python3 -P"),
        ("csc:mahti", "--gres=gpu:a100:4 --partition=gpumedium", "module load tensorflow"),
        ("lumi", "--gpus-per-node=8 --cpus-per-task=7", "#!/bin/bash -l\n"),
        ("lumi:container", "--ntasks-per-node=8", "mpirun -np 16"),
        ("alliance", "--gres=gpu:2 --mem=8192M", '"${SLURM_TMPDIR}/env/bin/python"'),
        ("tacc", "--partition=gpu-a100 --no-requeue", "ibrun -np 6"),
    ],
)
def test_a_centre_gets_what_its_documentation_asks_for(name, wanted, text):
    script = rendered(site=name, account="p", nodes=2)
    assert set(wanted.split()) <= set(directives_of(script))
    assert text in script


@pytest.mark.parametrize(
    ("name", "absent"),
    [
        ("tacc", "--gres"),
        ("jean-zay:h100", "--partition"),
        ("csc:mahti", "--mem"),
        ("lumi:native", "--cpus-per-task"),
    ],
)
def test_a_centre_is_not_sent_what_it_does_not_want(name, absent):
    assert not [d for d in directives_of(rendered(site=name, account="p")) if d.startswith(absent)]


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"site": "perlmutter", "account": None}, "needs an account"),
        ({"site": "perlmutter", "ranks_per_node": 5}, "5 ranks on a node need a GPU each"),
        ({"site": "perlmutter", "gpus_per_node": 5}, "has 4 GPUs, not 5"),
        ({"site": "lumi", "cpus_per_rank": 8}, "need 64 cores"),
        ({"site": "juwels-booster", "nodes": 257}, "at most 256 nodes"),
        ({"site": "juwels-booster:large"}, "at least 257 nodes"),
        ({"site": "csc:mahti-small"}, "at most 2 GPUs"),
        ({"site": "tacc:frontera", "memory": "8G"}, "does not accept --mem"),
        ({"site": "perlmuter"}, "did you mean perlmutter"),
        ({"site": "jean-zay:h10"}, "did you mean h100"),
        ({"time": 2}, "leaves no time to train"),
        ({"max_total_time": 1}, "resources.max_total_time"),
        ({"nodes": 129}, "129 ranks need at least 129 examples"),
    ],
)
def test_a_broken_rule_is_named(resources, message):
    with pytest.raises(UsageError, match=message):
        rendered(**{"account": "p", **resources})


def test_a_job_without_gpus_has_one_rank_to_a_node():
    found = directives_of(rendered(site="csc", account="p", gpus_per_node=0))
    assert "--ntasks-per-node=1" in found
    assert not [line for line in found if line.startswith("--gres")]


def test_an_account_is_not_given_its_suffix_twice():
    assert "--account=p@gpu" in directives_of(rendered(site="jean-zay", account="p@gpu"))


def test_a_users_profile_extends_a_shipped_one(own):
    site = own(
        "extends: csc\n"
        "directives: [--exclusive, '--x=$nodes', '--x=2', '--comment \"a b\"']\n"
        "omit: [--output]\n"
        "continuation: {signal: USR2, lead_time: 5 min}\n"
        "variants: {mahti: {limits: {max_time: 1h}}}\n"
    )
    found = directives_of(rendered(site=f"{site}:mahti", account="p", nodes=3, time=60))
    assert found[-4:] == ["--exclusive", "--x=3", "--x=2", "--comment a b"]
    assert {"--partition=gpumedium", "--signal=B:USR2@300"} <= set(found)
    assert "--output=slurm-%j.out" not in found
    with pytest.raises(UsageError, match="at most 1 hour for one job"):
        rendered(site=f"{site}:mahti", account="p", time=61)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node: {}\nlauncer: {}", r"mine.yaml:2: unknown key launcer; did you mean launcher\?"),
        ("setup: [{load: a, use: b}]", "exactly one of"),
        ("environment: {set: {'A;rm': x}}", "environment.set"),
        ("launcher: {kind: command}", "go together"),
        ("extends: mine.yaml", "extend each other"),
        ("variants: [a]", "variants"),
    ],
)
def test_a_mistake_in_a_profile_is_located(own, text, message):
    with pytest.raises(UsageError, match=message):
        load_site(own(text))


def test_a_profile_is_relative_to_the_config_that_names_it(own, tmp_path):
    site = own("qos: mine")
    (tmp_path / "c.yaml").write_text("extends: quickstart\nresources: {site: mine.yaml}")
    script = Slurm().render(training_job(str(tmp_path / "c.yaml"), [], None))
    assert "--qos=mine" in directives_of(script)
    assert f"site: {site}" in script


def test_pyxis_flags_go_to_srun_and_the_script_keeps_a_python_outside(own):
    script = rendered(site=own("container: {srun_flags: [--container-image=a.sqsh]}"))
    assert "--container-image=a.sqsh \\\n        python3 " in script
    assert "$(python3" not in script


def test_horovodrun_gets_hosts_with_the_sites_suffix(own):
    site = own("launcher: {kind: horovodrun}\nnetwork: {interface: ib0, host_suffix: i}")
    script = rendered(site=site, nodes=2, ranks_per_node=4)
    shellcheck(script)
    assert 'horovodrun --mpi -np 8 -H "${hosts}" --network-interface ib0' in script
    assert "sed 's/$/i:4/'" in script


@pytest.mark.parametrize(
    ("visible", "given", "seen"),
    [("one", None, "2"), ("one", "4,5,6,7", "6"), ("one", "5", "5"), ("all", "0", "0,1,2,3")],
)
def test_a_rank_sees_the_devices_that_the_site_prescribes(own, visible, given, seen):
    site = load_site(
        own(
            f"node: {{gpus: 4}}\ngpus: {{variable: DEVICES, visible: {visible}}}\n"
            "launcher: {kind: command, command: [env, SLURM_LOCALID=2]}\n"
            "environment: {set: {A: $B/a}, prepend: {B: first, C: only}, unset: [D]}"
        )
    )
    shell = Shell(settle(training_job("quickstart", [], None).loaded, site, (), 0))
    show = """bash -c 'echo "$DEVICES $A $B $C ${D-unset}"'"""
    script = "\n".join([*shell.setup(), f"{shell.launcher()} {show}"])
    before = {"PATH": os.environ["PATH"], "B": "b", "D": "d"} | (
        {"DEVICES": given} if given else {}
    )
    printed = subprocess.check_output(["bash", "-c", script], env=before, text=True)
    assert printed == f"{seen} b/a first:b only unset\n"


def test_keywords_may_have_any_letter_case(tmp_path):
    text = "extends: generic\ngpus: {request: per_node}\ncontinuation: {by: chain, signal: USR2}"
    (tmp_path / "a.yaml").write_text(text)
    clean = load_site("a.yaml", tmp_path)
    text = "extends: Generic\ngpus: {request: PER_NODE}\ncontinuation: {by: Chain, signal: sigusr2}"
    (tmp_path / "a.yaml").write_text(text, "utf-16")
    assert load_site("a.yaml", tmp_path) == clean

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringleader.configs import units
from ringleader.configs.errors import UsageError
from ringleader.configs.identity import difference, folder_name, mathematics, run_hash
from ringleader.configs.loader import expand_path, load, resolved_text, shipped_names

# Every default, as users are promised them.
DEFAULTS = """
name: fashion
description: ""
task: classify
params: {}
seed: 0
train:
  batch_size: 128
  max_micro_batch: null
  length: 2 epochs
  optimizer: {name: adam, lr: 1e-3}
  schedule: {name: constant, warmup: 0}
  clip_norm: null
  objectives: {}
  precision: float32
  xla: auto
  deterministic: false
allreduce:  {algorithm: ring, compression: null}
log:        {every: 100}
validate:   {every: 1 epoch, metric: loss, mode: min, patience: null, batch_size: null}
checkpoint: {every: auto, keep_last: 2, keep_best: 3, keep_every: null}
watchdog:   {timeout: 5 min, startup_timeout: 30 min}
resources:  {site: null, nodes: 1, ranks_per_node: null, time: null, account: null,
             partition: null, qos: null, save_margin: 2 min, max_restarts: 2, max_total_time: null}
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(text, *overrides, name="run.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(name, overrides).config

    return write_and_load


def test_the_defaults_are_the_promised_ones(config):
    assert config(DEFAULTS) == config("name: fashion\ntask: classify")


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_config_loads_and_survives_being_resolved(config, name):
    assert config(resolved_text(load(name).config)) == load(name).config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "train:\n  bach_size: 3",
            "run.yaml:3: unknown key train.bach_size; did you mean batch_size?",
        ),
        ("batch_size: 3", "run.yaml:2: unknown key batch_size; did you mean train.batch_size?"),
        ("Seed: 3", "run.yaml:2: unknown key Seed; did you mean seed?"),
        ("validation: {}", "did you mean validate?"),
        ("train: {epochs: 3}", "unknown key train.epochs; did you mean train.length?"),
        ("train: {ema_decay: 0.9}", "did you mean train.moving_average?"),
        ("train: {gradient_accumulation_steps: 4}", "did you mean train.max_micro_batch?"),
        ("train: {grad_clip: 1}", "did you mean train.clip_norm?"),
        ("early_stopping: {patience: 3}", "did you mean validate.patience?"),
        ("train.length: 3", "did you mean train.length (as nested keys)?"),
        ("seed: 1\nseed: 2", "run.yaml:3: duplicate key seed; first at run.yaml:2"),
        ("train:\n  batch_size: many", "run.yaml:3: train.batch_size: should be a valid integer"),
        ("train: {batch_size: true}", "expected a number, not true"),
        ("train: {batch_size: 0}", "greater than or equal to 1"),
        ("train: 5", "run.yaml:2: train: expected settings"),
        ("train: {length: 3 epohs}", "did you mean epochs?"),
        ("train: {length: 0.5}", "is a unit missing?"),
        ("train: {length: 0}", "more than zero"),
        ("train: {precision: mixed_float}", "did you mean mixed_float16?"),
        ("train: {optimizer: {lr: .nan}}", "train.optimizer.lr"),
        ("train: {optimizer: {learning_rate: 1}}", "use lr"),
        ("train: {schedule: {name: cosine}}", "needs span"),
        ("train: {schedule: {span: 5}}", "no meaning for the constant schedule"),
        ("train: {schedule: {warmup: 5 min}}", "steps or epochs"),
        ("watchdog: {timeout: 30}", "needs a unit"),
        ("validate: {splits: [../up]}", "cannot name a split"),
        ("train:\n\tlength: 3", "run.yaml:3: YAML does not allow a tab here"),
        ("seed: !!python/object/apply:os.getpid []", "run.yaml:2: YAML tags"),
        ("extends: run.yaml", "extend each other"),
        ("extends: quickstrat", "run.yaml:2: extends: quickstrat is neither"),
        ("params: &a {b: *a}", "nested more than"),
        ("params: &a {<<: *a}", "nested more than"),
        ("params: " + "[" * 5000, "nested more than"),
        ("train: {optimizer: {lr: 0,001}}", "run.yaml:2: the comma before 001 ends a value"),
        ("train:\n  clip_norm: 1,5", "write a decimal point"),
        ("params: {a:1}", "a:1 needs a space after its colon"),
        ("seed:", "run.yaml:2: seed: it has no value"),
        ("```", "run.yaml:2: ``` is Markdown"),
        ("description: try 2: wider", "run.yaml:2: a colon is out of place"),
        ("a: 1\n---\nb: 2", "run.yaml:3"),
    ],
)
def test_a_mistake_is_refused_with_file_line_and_remedy(config, text, message):
    with pytest.raises(UsageError) as refusal:
        config(f"task: classify\n{text}")
    assert message in str(refusal.value)


def test_aliases_cannot_multiply_without_limit(config):
    levels = [f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(UsageError, match="once aliases are expanded"):
        config("\n".join(["task: classify", "params:", "  a0: &a0 x", *levels]))


def test_yamls_traps_are_avoided(config):
    loaded = config(
        "task: classify\nname: 1.10\nparams: {rate: 1e-4, code: 007, word: no}\n"
        "train: {deterministic: yes}\nresources: {time: 12:00:00, account: 0123, partition: no}"
    )
    assert (loaded.name, loaded.train.deterministic) == ("1.10", True)
    assert loaded.params == {"rate": 0.0001, "code": "007", "word": "no"}
    resources = loaded.resources
    assert (resources.time, resources.account, resources.partition) == (43200, "0123", "no")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_config_saved_on_windows_reads_the_same(config, encoding):
    text = "task: classify  \t\n\ndescription: café\nseed: 3\n"
    assert config(text.replace("\n", "\r\n").encode(encoding)) == config(text)


def test_extends_merges_and_a_task_file_is_relative_to_the_file_that_names_it(config, tmp_path):
    base = "task: t.py:T\ntrain: {batch_size: 8, optimizer: {name: sgd, lr: 0.5, momentum: 0.9}}"
    config(base, name="base/one.yaml")
    child = config("extends: base/one.yaml\ntrain: {length: 7}", "train.optimizer.lr=1e-2")
    assert child.task == f"{tmp_path}/base/t.py:T"
    assert (child.train.batch_size, str(child.train.length)) == (8, "7 steps")
    assert (child.train.optimizer.lr, child.train.optimizer.options) == (0.01, {"momentum": 0.9})
    other = config("extends: base/one.yaml", "train.optimizer.name=adam").train.optimizer
    assert (other.lr, other.options) == (0.5, {})


def test_overrides_stay_text(config):
    code = "__import__('os').system('touch x') #2: $(y)"
    loaded = config("task: classify", f"description={code}", "params.sizes=[1, 2e1]")
    assert (loaded.description, loaded.params) == (code, {"sizes": [1, 20.0]})
    with pytest.raises(UsageError, match="is not an override"):
        config("task: classify", "seed")


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_any_text_survives_being_resolved(tmp_path_factory, text):
    original = load("quickstart").config.model_copy(
        update={"description": text, "params": {"a": text}}
    )
    path = tmp_path_factory.getbasetemp() / "resolved.yaml"
    path.write_text(resolved_text(original))
    assert load(path).config == original


def test_the_users_defaults_lie_under_the_config(config, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("SCRATCH", "/big")
    (tmp_path / "ringleader").mkdir()
    defaults = "runs: $SCRATCH/runs\nresources: {account: mine, nodes: 2}"
    (tmp_path / "ringleader" / "defaults.yaml").write_text(defaults)
    resources = config("task: classify\nresources: {nodes: 4}").resources
    assert (resources.account, resources.nodes) == ("mine", 4)
    assert str(load("run.yaml").default_folder).startswith("/big/runs/run-")
    assert str(expand_path("${SCRATCH}/$$x")) == "/big/$x"


def test_the_hash_covers_the_mathematics_and_nothing_else(config):
    def hashed(*overrides):
        return run_hash(config("task: classify", *overrides))

    same = ("train.length=9", "log.every=1", "paths.data=x", "resources.nodes=8", "seed=0")
    assert hashed(*same, "train.max_micro_batch=2", "train.optimizer.lr=0.001") == hashed()
    others = ("seed=1", "params.a=1", "train.batch_size=2", "train.optimizer.beta_1=0.5")
    others += ("train.schedule.warmup=5", "train.objectives.g.every=2", "train.clip_norm=1")
    others += ("train.precision=mixed_float16", "allreduce.compression=float16", "task=m:T")
    assert len({hashed(), *map(hashed, others)}) == len(others) + 1


def test_released_hashes_never_change(config):
    # The first digits of `printf '{"task": "classify"}' | sha256sum`.
    assert folder_name(config("task: classify\nname: ../a b")) == "a-b-4cb95323"


def test_a_difference_shows_both_sides(config):
    was, now = (mathematics(config("task: classify", o)) for o in ("seed=1", "train.clip_norm=2"))
    expected = ["seed: was 1, now 0", "train.clip_norm: was not set, now 2.0"]
    assert difference(was, now) == expected


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        (90, 5400),
        ("1:30", 90),
        ("12:00:00", 43200),
        ("2-3", 183600),
        ("0-00:30", 1800),
        ("1-02:03:04", 93784),
        ("1.5 hours", 5400),
    ],
)
def test_time_limits_are_read_as_sbatchs_manual_says(text, seconds):
    assert units.parse_time_limit(text) == seconds
    assert units.parse_time_limit(units.slurm_time(seconds)) == seconds


def test_memory_is_read_as_slurm_does():
    assert [units.parse_megabytes(x) for x in (500, "2G", "1 TB", "2048k")] == [500, 2048, 2**20, 2]


def test_a_tenth_of_an_epoch_never_drifts():
    tenth = units.Duration.parse("0.1 epochs")
    counts = [step // tenth.in_steps(Fraction(30)) for step in range(3000)]
    assert counts == [step // 3 for step in range(3000)]


def test_pasted_spaces_an_empty_description_and_another_case_give_the_clean_result(config):
    clean = config("extends: quickstart\ndescription: ''\ntrain:\n  length: 1 epoch")
    pasted = (
        "extends:\xa0Quickstart\ntask: CLASSIFY\ndescription:\ntrain:\xa0\n\xa0 length: 1 Epoch"
    )
    assert config(pasted) == clean


def test_a_folder_in_place_of_a_config_is_explained(config, tmp_path):
    config("task: classify", name="new/config.yaml")
    with pytest.raises(UsageError, match=r"did you mean new/config\.yaml"):
        load("new")
    (tmp_path / "new" / "run.json").touch()
    with pytest.raises(UsageError, match="ringleader resume"):
        load("new")

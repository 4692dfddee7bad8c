"""The manual says what the product does."""

import ast
import re
from operator import attrgetter

import pytest
import typer
import yaml

from ringleader import trainer
from ringleader.configs.loader import load, user_defaults
from ringleader.configs.reference import settings
from ringleader.launcher.backends.slurm.sites import load_site
from ringleader.launcher.cli.app import make_app
from scripts import settings_table
from tests.rigs.product import CHECKOUT

FOLDERS = ("cluster", "configs", "launcher", "trainer")


def yaml_blocks():
    for page in [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]:
        text = page.read_text("utf-8")
        for block in re.finditer(r"^```ya?ml\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(page.name, block[1], id=f"{page.name}:{line}")


@pytest.mark.parametrize(("page", "text"), list(yaml_blocks()))
def test_every_yaml_block_loads(page, text, tmp_path, monkeypatch):
    keys, path = yaml.safe_load(text).keys(), tmp_path / "ringleader" / "defaults.yaml"
    path.parent.mkdir()
    path.write_text(text, "utf-8")
    if keys <= {"runs", "resources"}:
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
        monkeypatch.setenv("SCRATCH", "/scratch")
        assert user_defaults()[0].data.keys() == keys - {"runs"}
    elif page == "sites.md":
        assert load_site(str(path)).model_fields_set >= keys - {"extends", "variants"}
    else:
        excerpt = not keys & {"task", "extends"}
        assert load(path, ["task=classify"] * excerpt).document.data.keys() >= keys - {"extends"}


def test_the_table_of_settings_is_current():
    page = settings_table.PAGE.read_text("utf-8")
    assert settings_table.table() in page, "run scripts/settings_table.py"
    assert [setting.key for setting in settings() if not setting.description] == []


def texts_in_source():
    """Each string, with … for whatever an f-string fills in."""
    texts = []
    for path in (path for folder in FOLDERS for path in (CHECKOUT / folder).rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in (node for node in nodes if node not in docstrings):
            if isinstance(node, ast.JoinedStr):
                parts = (p.value if isinstance(p, ast.Constant) else "…" for p in node.values)
                texts.append("".join(parts))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                texts.append(node.value)
    return texts


def test_every_message_on_the_troubleshooting_page_is_one_of_ours():
    page = (CHECKOUT / "docs" / "troubleshooting.md").read_text("utf-8")
    messages = re.findall(r"^\| `(.*?)` \|", page, re.MULTILINE)
    assert len(messages) == page.count("\n| ") - page.count("\n| message |") > 0
    patterns = {text: re.compile(".+".join(map(re.escape, text.split("…")))) for text in messages}
    source = "\n".join(texts_in_source())
    assert [text for text, pattern in patterns.items() if not pattern.search(source)] == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [CHECKOUT / "README.md", *(CHECKOUT / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            text = target.read_text("utf-8") if anchor and target.exists() else ""
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)", (CHECKOUT / "README.md").read_text("utf-8"))
    assert set(linked) == {page.name for page in (CHECKOUT / "docs").glob("*.md")}


def test_how_do_i_names_only_settings_commands_and_methods_that_exist():
    page = (CHECKOUT / "docs" / "how-do-i.md").read_text("utf-8")
    uses = re.findall(r"`(.*?)`", " ".join(re.findall(r"\| ([^|]*) \|$", page, re.MULTILINE)))
    keys = [setting.key for setting in settings()]
    commands = typer.main.get_command(make_app()).commands
    assert len(uses) > 30
    for use in uses:
        first, *rest = use.removeprefix("ringleader ").split()
        if first.startswith("--"):
            first, rest = ("resume" if first == "--amend" else "submit"), [first]
        if first in commands:
            flags = {flag for option in commands[first].params for flag in option.opts}
            assert {word for word in rest if word.startswith("-") and word != "--"} <= flags, use
        elif not any(f"{key}.".startswith(f"{first}.") for key in keys):
            assert attrgetter(first)(trainer), use

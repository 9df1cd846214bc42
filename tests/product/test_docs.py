"""The manual's examples run, and what it names exists."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import fleet
from fleet import cli
from fleet.inventory import load_inventory
from fleet.inventory.ansible import is_ansible
from fleet.plan import make_plan
from fleet.playbook.hosts import read_hosts
from fleet.playbook.loader import load_playbook
from fleet.tasks.catalog import catalog

ROOT = Path(__file__).parents[2]
PAGES = pytest.mark.parametrize(
    "page", [*ROOT.glob("README*.md"), *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)


def blocks(page, *languages):
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text())
    return [text for language, text in found if language in languages]


@PAGES
def test_links_commands_and_whole_files(page, tmp_path):
    text = page.read_text()
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", text):
        headings = re.findall(r"(?m)^#+ (.*)", (page.parent / link if link else page).read_text())
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    commands = typer.main.get_command(cli.build(list(cli.VERBS))).commands
    lines = re.findall(r"`fleet ([a-z][^`]*)`", text)
    lines += re.findall(r"(?m)^\s*(?:\$ )?fleet ([a-z].*)", "\n".join(blocks(page, "sh", "console")))
    for line in lines:
        verb, *words = shlex.split(re.split(r" -- |[|;#]|\\$", line)[0])
        flags = {flag for option in commands[verb].params for flag in option.opts} | {"--help"}
        assert {word.partition("=")[0] for word in words if re.match("--?[a-z]", word)} <= flags, line

    for sample in (ROOT / "inventories").iterdir():
        (tmp_path / sample.name).write_text(sample.read_text())
    files = {match[1]: block for block in blocks(page, "yaml") if (match := re.match(r"# (\S+\.yaml)", block))}
    for name, block in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(block)
    for name, block in files.items():
        if re.search(r"\A(#.*\n|\n|---\n)*- ", block):
            assert load_playbook(tmp_path / name, catalog())
        elif is_ansible(tmp_path / name):
            assert read_hosts(tmp_path / name).variables
        elif (inventory := load_inventory(tmp_path / name)).hosts and inventory.roles:
            assert make_plan(inventory).processes


def test_the_python_example_runs():
    (example,) = blocks(ROOT / "docs/python-api.md", "python")
    output = subprocess.check_output([sys.executable, "-c", example], cwd=ROOT, text=True)
    assert "你好" in output and "decode a3-1 ready" in output


def test_the_readme_lists_every_page():
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in (ROOT / "README.md").read_text()
    ] == []


def test_the_reading_path_is_as_short_as_the_architecture_page_says():
    text = (ROOT / "docs/architecture.md").read_text()
    section = text[text.index("## From the command line") : text.index("## Packages")]
    files = [ROOT / link for link in re.findall(r"\]\(\.\./([^)]+)\)", section)]
    assert files and sum(len(file.read_text().splitlines()) for file in files) < 2000


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs/python-api.md").read_text()
    assert [name for name in fleet.__all__ if not re.search(rf"`{name}\b", text)] == []

"""The manual's commands, settings and queries are the product's."""

import re
import shlex
from pathlib import Path

import pytest
import typer
from sqlalchemy import text

from worker.cli.main import app
from worker.config.sections import Destination, Match, Rule
from worker.config.settings import Settings, load_settings
from worker.lifecycle.scans import TRANSITIONS

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(language):
    return [block for page in PAGES.values() for block in re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)]


def named_in(page):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", PAGES[ROOT / "docs" / page]))))


@pytest.mark.parametrize(
    "line", [line for block in blocks("sh") for line in re.findall(r"(?:^| )histogate (.*)", block, re.MULTILINE)]
)
def test_documented_commands_parse(line):
    command, words = typer.main.get_command(app), shlex.split(line)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert command.make_context("histogate", words).args == []


@pytest.mark.parametrize("block", blocks("toml"))
def test_documented_settings_load(tmp_path, block):
    (tmp_path / "settings.toml").write_text(block)
    assert load_settings(tmp_path / "settings.toml").model_fields_set


def test_documented_queries_find_the_result(service, database, lesion_slide):
    lab = service(**database)
    lab.take(*lesion_slide)
    lab.queue_complete()
    lab.work()
    with lab.context.database.read() as connection:
        assert [bool(connection.execute(text(query)).all()) for query in blocks("sql")] == [True] * 3


def test_the_reference_pages_are_complete():
    assert {name for table in (Settings, Destination, Rule, Match) for name in table.model_fields} <= named_in(
        "settings.md"
    )
    assert set(typer.main.get_command(app).commands) <= named_in("commands.md")


def anchors(path):
    return {"-".join(re.findall(r"\w+", title.lower())) for title in re.findall(r"^#+ (.*)", PAGES[path], re.MULTILINE)}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", PAGES[path]):
        target = (path.parent / name).resolve() if name else path
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_ci_runs_the_readmes_test_command():
    assert blocks("sh")[1] in (ROOT / ".ci/run").read_text()


def test_the_state_diagram_shows_only_real_transitions():
    arrows = re.findall(r"(\w+) --> (\w+)", (ROOT / "docs/architecture.md").read_text())
    assert {state for arrow in arrows for state in arrow} == set(TRANSITIONS)
    assert [(start, end) for start, end in arrows if end not in TRANSITIONS[start]] == []


@pytest.mark.parametrize("package", ["worker", "dicom_io", "pipeline"])
def test_the_map_names_every_folder(package):
    page = (ROOT / "docs/architecture.md").read_text()
    assert [
        path.parent.name for path in ROOT.glob(f"{package}/*/__init__.py") if f"`{path.parent.name}/`" not in page
    ] == []

"""The manual's links resolve, and its lists agree with the code. These tests run no command."""

import re

import pytest
import typer

from xprobe.cli.app import app
from xprobe.cli.commands.schema import schemas
from xprobe.errors import Code
from xprobe.kinds import KINDS

from manual import PAGES, ROOT, SKILL, shown_commands, split_at_launched_command


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    titles = [re.sub(r"\]\([^)]*\)", "", heading) for heading in headings]
    return [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]


def names_in_first_column(page, heading):
    """Returns the names in backquotes that start the table rows between a heading and the next."""
    level = heading.split()[0]
    section = page.read_text().partition(f"\n{heading}\n")[2]
    section = re.split(rf"\n#{{1,{len(level)}}} ", section)[0]
    first_cells = re.findall(r"^\| (.*?) \|", section, re.MULTILINE)
    return set(re.findall(r"`([\w.]+)`", " ".join(first_cells)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            assert anchor in anchors_of(target), target.name


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[[^]]+\]\((.*?)\)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert {ROOT / path for path in listed} == set(ROOT.glob("docs/**/*.md"))


def test_commands_that_are_shown_with_output_use_options_that_exist():
    commands = typer.main.get_command(app).commands
    shown = [words for page in PAGES for words in shown_commands(page)]
    assert shown
    for name, *arguments in shown:
        known = {option for parameter in commands[name].params for option in parameter.opts}
        own, _ = split_at_launched_command(arguments)
        assert {word for word in own if word.startswith("-")} <= known, name


def test_the_capture_format_lists_every_kind():
    listed = names_in_first_column(ROOT / "docs/capture-format.md", "### Kinds")
    assert listed - {"kind"} == set(KINDS)


def test_troubleshooting_lists_every_error():
    assert names_in_first_column(ROOT / "docs/troubleshooting.md", "## Errors") == set(Code)


def test_the_tutorial_quotes_its_program_as_it_is():
    quoted = re.search(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    assert quoted[1] in (ROOT / "docs/shop.py").read_text()


def test_the_fields_that_the_skill_names_exist():
    fields = names_in_first_column(SKILL, "## Before you report a figure")
    schema = schemas()["explain"]
    known = {name for model in (schema, *schema["$defs"].values()) for name in model["properties"]}
    assert {word for field in fields for word in field.split(".")} - known == {"unknown"}

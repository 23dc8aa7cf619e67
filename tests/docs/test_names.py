"""What the manual names exists, and what exists is in the manual."""

import json
import re

import pytest
import typer

from moorage.cli.app import app
from moorage.cli.inspection.diagnosis import CONTROLLER_DOWN, PLACING
from tests.controller.install.interface import controller_reasons, reasons
from tests.controller.install.tools import CHART, ROOT
from tests.docs import generated
from tests.docs.manual import PAGES, blocks

GROUP = typer.main.get_command(app)
REFERENCE = PAGES["docs/reference.md"]
FLAG = r"(?<![\w-])--[a-z][-a-z]*"


def flags_of(command):
    return {name for p in command.params for name in (*p.opts, *p.secondary_opts) if name.startswith("-")} | {"--help"}


def missing(names, page):
    assert names
    return sorted(name for name in names if f"`{name}`" not in page)


@pytest.mark.parametrize("page", PAGES)
def test_every_command_has_the_flags_that_it_is_shown_with(page):
    shown = [*(command for block in blocks(page) for command in block), *re.findall(r"`([^`\n]+)`", PAGES[page])]
    for line in shown:
        for name, rest in re.findall(r"(?:^|[|(] ?|uv run |kubectl |tkn )moorage ([a-z]+)([^|)]*)", line):
            assert name in GROUP.commands, line
            assert set(re.findall(r"(?<!\S)--?[A-Za-z][-a-z]*", rest)) <= flags_of(GROUP.commands[name]), line


@pytest.mark.parametrize("page", PAGES)
def test_every_flag_that_stands_alone_exists(page):
    ours = flags_of(GROUP).union(*map(flags_of, GROUP.commands.values()))
    scripts = "".join(
        file.read_text() for part in ("benchmarks", "tests/simulation") for file in (ROOT / part).glob("*.py")
    )
    for flag in re.findall(f"`({FLAG})", PAGES[page]):
        assert flag in ours or f'"{flag}"' in scripts, flag


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for file, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if section:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert section in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}, section


def test_troubleshooting_has_every_reason_and_no_other():
    given = controller_reasons() | reasons("cli/inspection", "Finding", "return") | {CONTROLLER_DOWN, PLACING}

    assert given == set(re.findall(r"^\| `([A-Z][A-Za-z]+)` \|", PAGES["docs/troubleshooting.md"], re.M))


def test_reference_has_every_label_and_annotation():
    files = [file for part in ("model", "controller") for file in (ROOT / "src/moorage" / part).rglob("*.py")]

    assert (
        missing({n for file in files for n in re.findall(r'"(moorage\.dev/[-\w]+)"', file.read_text())}, REFERENCE)
        == []
    )


@pytest.mark.parametrize("page", generated.PAGES)
def test_what_comes_from_the_code_is_up_to_date(page):
    assert generated.regenerated(page) == PAGES[page], "Run `python -m tests.docs.generated`."


def test_every_command_metric_alert_and_right_has_its_generated_part():
    parts = {name for page in generated.PAGES for name in re.findall(r"<!-- (\w+) -->", PAGES[page])}

    assert parts == {*GROUP.commands, "metrics", "alerts", "rights", "end"}


@pytest.mark.parametrize("name", GROUP.commands)
def test_every_flag_has_the_help_that_the_manual_copies(name):
    assert [p.opts for p in GROUP.commands[name].params if p.opts[0].startswith("-") and not p.help] == []


def test_recipe_has_the_remark_of_the_alerts_on_holds():
    assert re.search(r"#   (unless .*)", (ROOT / "deploy/alerts.yaml").read_text())[1] in PAGES["docs/how-to.md"]


def test_the_values_file_that_the_manual_points_to_has_every_value_of_the_chart():
    schema = json.loads((CHART / "values.schema.json").read_text())
    values = (CHART / "values.yaml").read_text()

    assert [
        name for name in schema["properties"].keys() - {"global"} if not re.search(f"^{name}:|`{name}`", values, re.M)
    ] == []


def test_the_manual_is_short_enough_to_finish():
    assert sum(len(text.split()) for page, text in PAGES.items() if page.startswith(("README", "docs/"))) <= 16_500

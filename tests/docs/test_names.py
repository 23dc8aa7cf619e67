"""What the manual names exists, and what exists is in the manual."""

import re

import pytest
import typer
import yaml

from moorage.cli.app import app
from moorage.controller.install.rbac import GRANTS, WATCHDOG_GRANTS
from tests.controller.install.interface import controller_reasons, metrics, reasons
from tests.controller.install.tools import CHART, ROOT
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
    # Of the autoscalers, which their page speaks of.
    foreign = page == "docs/autoscalers.md"
    for flag in re.findall(f"`({FLAG})", PAGES[page]):
        assert flag in ours or f'"{flag}"' in scripts or (foreign and flag.count("-") > 3), flag


@pytest.mark.parametrize("name", GROUP.commands)
def test_every_flag_is_in_the_manual(name):
    # `try` has the controller's flags, which the reference explains.
    shared = " ".join(flags_of(GROUP.commands["controller"])) if name == "try" else ""
    page = f"{PAGES.get(f'docs/{name}.md', REFERENCE)} {shared}"
    options = [set(p.opts) for p in GROUP.commands[name].params if p.opts[0].startswith("-")]

    assert f"`{name}`" in REFERENCE
    assert [spellings for spellings in options if not spellings & set(re.findall(r"(?<![\w-])-[-\w]+", page))] == []


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for file, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if section:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert section in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}, section


def test_troubleshooting_has_every_reason_and_no_other():
    given = controller_reasons() | reasons("cli/inspection", "Finding", "return") | {"ControllerDown"}

    assert given == set(re.findall(r"^\| `([A-Z][A-Za-z]+)` \|", PAGES["docs/troubleshooting.md"], re.M))


def test_reference_has_every_metric_and_no_other():
    assert set(re.findall(r"`(moorage_\w+)`", REFERENCE)) == {series[0] for series in metrics()}


def test_reference_has_every_alert_and_the_remark_on_holds():
    alerts = (ROOT / "deploy/alerts.yaml").read_text()

    assert missing(re.findall(r"alert: (\w+)", alerts), REFERENCE) == []
    assert re.search(r"#   (unless .*)", alerts)[1] in REFERENCE


def test_reference_has_every_label_and_annotation():
    files = [file for part in ("model", "controller") for file in (ROOT / "src/moorage" / part).rglob("*.py")]

    assert (
        missing({n for file in files for n in re.findall(r'"(moorage\.dev/[-\w]+)"', file.read_text())}, REFERENCE)
        == []
    )


def test_reference_has_every_value_of_the_chart():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    ours = ("image", "webhook", "metrics", "watchdog", "uninstallHook", "serviceAccount", "monitoring")
    nested = [f"{name}.{key}" for name in ours for key in values.pop(name)]

    assert missing([*values, *nested], REFERENCE) == []


def test_reference_has_every_right_with_its_reason():
    def row(grant):
        what = " named ".join(", ".join(f"`{n}`" for n in part) for part in (grant.resources, grant.names) if part)
        return f"| {grant.scope.value.capitalize()} | {what} | {', '.join(grant.verbs)} | {grant.why} |"

    assert [row(grant) for grant in (*GRANTS, *WATCHDOG_GRANTS) if row(grant) not in REFERENCE] == []

"""The parts of the reference that come from the code. `python -m tests.docs.generated` writes them into the manual."""

import re
from itertools import groupby

import typer
import yaml

from moorage.cli.app import app
from moorage.controller.install.rbac import GRANTS, WATCHDOG_GRANTS, Scope
from tests.controller.install.interface import families, name_of
from tests.controller.install.tools import ROOT

PAGES = ("docs/commands.md", "docs/reference.md")
_PART = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.S)
_SEVERITIES = ("critical", "warning", "info")


def _prose(text):
    """Of a command's help, in which flags are bare."""
    return re.sub(r"(?<![\w`-])--[a-z][-a-z]*", r"`\g<0>`", " ".join(text.replace("[default:", "[By default").split()))


def _usage(option):
    choices = "|".join(getattr(choice, "value", choice) for choice in getattr(option.type, "choices", ()))
    value = "" if option.is_flag else option.metavar or choices
    return " ".join(filter(None, [", ".join([*option.opts, *option.secondary_opts]), value]))


def _explained(parameter):
    if parameter.param_type_name == "argument":
        return f"- `{parameter.metavar}`: {_prose(parameter.help)}"
    default = "" if parameter.is_flag else getattr(parameter.default, "value", parameter.default)
    meaning = re.sub(r"\[(By default .*)\]", r"\1.", _prose(parameter.help))
    return f"- `{_usage(parameter)}`: {meaning}" + f" By default `{default}`." * bool(default)


def _command(command, shown):
    """`shown` has the lines that earlier commands have had."""
    lines, repeated = [], []
    for parameter in (each for each in command.params if each.help):
        line = _explained(parameter)
        if line in shown:
            repeated.append(f"`{parameter.opts[0]}`")
        else:
            lines.append(line)
        shown.add(line)
    lines += [f"- Also {', '.join(repeated)}."] * bool(repeated)
    return "\n\n".join(filter(None, [_prose(command.help), "\n".join(lines)]))


def _metrics():
    always = {family.name for family, _ in families(leads=False)}
    for family, labels in sorted(families(), key=lambda each: each[0].name):
        braces, star = f"{{{','.join(labels)}}}" * bool(labels), "\\*" * (family.name not in always)
        kind = "Histogram. " * (family.type == "histogram")
        yield f"- `{name_of(family)}{braces}`{star}: {kind}{family.documentation}"


def _alerts():
    groups = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    rules = (rule for group in groups for rule in group["rules"])
    for rule in sorted(rules, key=lambda rule: _SEVERITIES.index(rule["labels"]["severity"])):
        summary = re.sub(r"{{ \$labels\.(\w+) }}", lambda found: found[1].upper(), rule["annotations"]["summary"])
        when = ", ".join(filter(None, [rule["labels"]["severity"], rule.get("for")]))
        yield f"- `{rule['alert']}` ({when}): {summary}"


def _rights():
    for account, grants in (("controller", GRANTS), ("watchdog", WATCHDOG_GRANTS)):
        for scope, own in groupby(grants, lambda grant: grant.scope):
            yield f"\nThe {account}, in {'the whole cluster' if scope is Scope.CLUSTER else scope.value}:\n"
            for grant in own:
                parts = (", ".join(f"`{name}`" for name in part) for part in (grant.resources, grant.names) if part)
                group = f" of `{grant.group}`" * (grant.group.startswith("metrics"))
                yield f"- {' named '.join(parts)}{group} ({', '.join(grant.verbs)}): {grant.why}."


def regenerated(page):
    commands, shown = typer.main.get_command(app).commands, set()
    lists = {"metrics": _metrics, "alerts": _alerts, "rights": _rights}

    def part(found):
        name = found[2]
        text = "\n".join(lists[name]()).strip() if name in lists else _command(commands[name], shown)
        return f"{found[1]}{text}\n{found[3]}"

    return _PART.sub(part, (ROOT / page).read_text())


if __name__ == "__main__":
    for page in PAGES:
        (ROOT / page).write_text(regenerated(page))

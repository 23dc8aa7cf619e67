"""The timeline in a terminal, and the report in a real browser."""

import io
import re

import pytest
from rich.cells import cell_len
from rich.console import Console

from moorage.cli.trial.comparison import Comparison
from moorage.cli.trial.report import as_html, comparison_as_html
from moorage.cli.trial.text import print_comparison, print_timeline
from moorage.model.resources import Resources
from moorage.model.timeline import (
    Decision,
    FaultReport,
    Happening,
    Held,
    MadeUp,
    NodeLane,
    PodSpan,
    RunOutcome,
    Skip,
    Timeline,
    WaitSpan,
)
from moorage.sandbox.history import PodRecord
from moorage.sandbox.timeline import stretches_of, summed
from tests.cli.browser import HOSTILE, contrast, in_browser, luminance


def span(task, memory, created, started, ended, role="task", node="large", phase="Succeeded"):
    times = created, None, started, started, ended, None
    return PodSpan(task, "default", role, "r", task, node, {"memory": memory}, [], phase, *times, f"no room for {task}")


def timeline(text="plain"):
    held = [Held(0, 4, {"memory": "16Gi"})]
    nodes = [NodeLane("large", {"cpu": "8", "memory": "32Gi", "pods": "110"}, {}, -1, None, held)]
    pods = [
        span("clone", "4Gi", 0, 0, 4),
        span("link", "20Gi", 4, 5, 10, phase="Failed"),
        span(text, "1Ti", 1, None, None, role="other", node=""),
    ]
    story = [Decision(0.1, "Placed", text)], [WaitSpan(4, 5, "NoRoom", text)]
    guesses = [Skip(text, text, {}, []), Skip("huge", "", {}, [text])], [MadeUp(text, text, text, ["huge"])]
    run = RunOutcome("PipelineRun", "r", "default", "Failed", text, 0, 10, ["large"], *story, *guesses)
    events = [Happening(2, "large", text), Happening(9, "", text)]
    return Timeline(
        False, "1.34.3", 10, [text], [run], nodes, pods, events, [FaultReport(5, "MultiAttach", "large", "p", text)]
    )


def printed(shown, width=80, encoding="utf-8", printer=print_timeline):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    printer(shown, Console(file=stream, width=width))
    stream.seek(0)
    return stream.read()


def test_bars_lie_where_their_times_are():
    rows = {
        line.split()[0]: line for line in printed(timeline()).splitlines() if line.startswith("  ") and line.strip()
    }
    axis = rows["0s"]

    assert rows["r/clone"].index("█") == rows["held"].index("░") == axis.index("0s")
    assert rows["r/clone"].rindex("█") + 1 == rows["r/link"].index("·") == axis.index("4s")


def test_text_tells_the_story_and_the_verdict():
    text = printed(timeline())

    assert "Waited 1.0s: plain" in text and "MultiAttach on large" in text
    assert "Skipped task plain: plain." in text and "Result plain of task plain was made up" in text
    assert text.endswith(
        "1 fault.\nA real run may differ, since the when or matrix of task huge read a made-up value.\n"
    )


def test_verdict_is_the_last_word_where_nothing_made_up_decided_anything():
    shown = timeline()
    shown.runs[0].skipped, shown.runs[0].made_up = [], [MadeUp("clone", "commit", "simulated", [])]

    text = printed(shown)

    assert "Made up the result clone.commit, as 'simulated'." in text
    assert text.endswith("1 run failed, with 1 fault.\n")


def comparison(text="plain"):
    """Under the assistant `link` never starts, the trial takes twice as long, and a second run never comes."""
    pods = [span("clone", "4Gi", 0, 0, 4), span("link", "20Gi", 4, None, None, node="")]
    pods.append(span("assistant-0", "100Mi", 0, 0, None, role="assistant"))
    stuck = RunOutcome("PipelineRun", "r", "default", "CannotProceed", text, 0, None, ["large"], [], [])
    nodes = [NodeLane("large", {"memory": "32Gi"}, {}, -1, None, [])]
    ours = timeline(text)
    ours.runs.append(RunOutcome("PipelineRun", text, "z", "Succeeded", "", 1, 3, [], [], []))
    theirs = Timeline(False, "1.34.3", 20, [], [stuck], nodes, pods, [], [], "assistant")
    return Comparison(False, "workspaces", [f"Stand-in: {text}."], theirs, ours)


def test_comparison_has_both_stories_and_one_table():
    text = printed(comparison(), width=120, printer=print_comparison)

    theirs, ours = text.split("Under Moorage")
    assert "r's assistant" in theirs and "Moorage" not in theirs and "held by Moorage" in ours
    table = [re.split(" {2,}", line.strip()) for line in text[text.index("\nRun ") :].splitlines()[1:5]]
    assert table == [
        ["Run", "Assistant", "Longest wait", "Moorage", "Longest wait"],
        ["default/r", "cannot proceed", "link never started", "failed in 10.0s", "1.0s, link"],
        ["z/plain", "never created", "succeeded in 2.0s"],
        ["Faults", "0", "1"],
    ]
    assert "Stand-in: plain." in text
    assert text.endswith("Of 2 runs, 0 succeeded under the assistant and 1 under Moorage.\n")


def test_users_text_in_a_comparison_does_not_act_on_a_terminal():
    text = printed(comparison(HOSTILE + "é"), 400, "ascii", print_comparison)

    assert "\x1b" not in text and "[bold]\\x1b[2J" in text[text.index("\nRun ") : text.index("\nFaults")]


@pytest.mark.parametrize("width", [50, 80, 200])
def test_chart_fits_the_terminal_whatever_the_names(width):
    chart = [line for line in printed(timeline("構築" * 60), width).splitlines() if set(line) & set("█░·")]

    assert len(chart) == 5
    assert max(map(cell_len, chart[:-1])) < width


def test_users_text_does_not_act_on_a_terminal_that_may_know_only_ascii():
    text = printed(timeline(HOSTILE + "é"), encoding="ascii")

    assert "\x1b" not in text and "[bold]\\x1b[2J" in text and "####" in text


def test_overlap_of_a_hold_with_its_replacement_is_left_out_but_a_short_hold_is_not():
    small, large = Resources.parse({"memory": "1Gi"}), Resources.parse({"memory": "8Gi"})

    assert summed([(0, 2.01, large), (2, 5, small)]) == [(0, 2.01, large), (2.01, 5, small)]
    assert summed([(0, 5, large), (2, 3, small)]) == [(0, 2, large), (2, 3, large + small), (3, 5, large)]
    assert summed([(0, 0.01, large), (1, 2, large)]) == [(0, 0.01, large), (1, 2, large)]


def test_resized_hold_counts_with_each_of_its_sizes_while_it_is_nominated():
    small, large = Resources.parse({"memory": "1Gi"}), Resources.parse({"memory": "8Gi"})
    hold = PodRecord("uid", "", "hold", small, (), 0, {}, nominations=[(1, "a")], sizes=[(0, large), (3, small)])

    assert list(stretches_of(hold, now=5)) == [("a", (1, 3, large)), ("a", (3, 5, small))]


def test_hold_that_is_larger_than_the_free_room_is_drawn_within_its_node():
    shown = timeline()
    shown.nodes[0].held = [Held(5, 10, {"memory": "32Gi"})]

    assert re.findall(r'class="(task|held)" style="height:(.*?)%', as_html(shown))[-2:] == [
        ("task", "62.5"),
        ("held", "37.5"),
    ]


@pytest.mark.parametrize(("dark", "width"), [(False, 1200), (True, 420)])
def test_report_is_drawn_to_scale_and_readable_and_keeps_users_text_as_text(tmp_path, dark, width):
    seen = in_browser(as_html(timeline(HOSTILE)), tmp_path, dark, width)

    assert seen["bars"] == {"task": [[0, 40]], "failed": [[50, 50]], "held": [[0, 40]], "reason": [[40, 10]]}
    assert seen["active"] == 0
    assert "<script>alert(1)</script>" in seen["text"]
    assert seen["overflow"] == 0
    assert (luminance(seen["page"]) < 0.1) == dark
    assert min(map(contrast, seen["colours"])) >= 4.5


@pytest.mark.parametrize(("dark", "width"), [(True, 1200), (False, 420)])
def test_comparison_draws_both_sides_to_one_scale(tmp_path, dark, width):
    seen = in_browser(comparison_as_html(comparison(HOSTILE)), tmp_path, dark, width)

    assert seen["bars"] == {"task": [[0, 20]] * 2, "failed": [[25, 25]], "held": [[0, 20]], "reason": [[20, 5]]}
    assert (seen["active"], seen["overflow"]) == (0, 0)
    assert "link never started" in seen["text"] and "<script>alert(1)</script>" in seen["text"]
    assert min(map(contrast, seen["colours"])) >= 4.5


def test_long_names_are_whole_and_said_once_and_idle_nodes_are_folded_away(tmp_path):
    shown, name, task = timeline(), "bitbucket-maven-java17-app-build-default-rpm-8f2k1", "report-" * 7 + "status"
    shown.pods = [span(each, "1Gi", 0, 0, 4) for each in ("fetch-repository", task)]
    for pod in shown.pods:
        pod.run = name
    shown.nodes += [NodeLane(f"idle-{index}", {"memory": "8Gi"}, {}, -1, None, []) for index in range(49)]
    shown.pods += [span(f"agent-{index}", "1Gi", -1, -1, None, "other", f"idle-{index}") for index in range(49)]
    seen = in_browser(as_html(shown), tmp_path, False, 1200)

    for text in (printed(shown), seen["text"]):
        assert (text.count(name), text.count(task), text.count("agent-")) == (1, 1, 0)
        assert "No task ran on 49 nodes" in text
    assert seen["cut"] == 0


def test_comparison_gives_no_verdict_on_a_run_whose_binding_was_made_up():
    both = comparison()
    for side in (both.assistant, both.moorage):
        side.runs[0].made_up_workspaces = ["ssh-creds"]
    both.moorage.runs[0].outcome = "Succeeded"

    text = " ".join(printed(both, printer=print_comparison).split())

    assert "Of 1 run, 0 succeeded under the assistant and 1 under Moorage. No verdict on 1 run" in text

"""The remedies that depend on whether Moorage is installed, and how."""

from moorage.cli.inspection.snapshot import Snapshot
from moorage.model.selectors import Selector


def leave_it_to_moorage(snapshot: Snapshot, namespace: str, which: str) -> str:
    """For a run that Moorage has not placed. `which` is what Moorage would do for it, as a phrase."""
    site, lead = snapshot.site, snapshot.site.leadership
    if lead.state == "unknown":
        return f"Ask whoever runs the cluster to have this namespace's runs placed by Moorage, which {which}."
    if lead.state == "absent":
        return f"Replace the assistant with Moorage, which {which}. `moorage doctor` says how."
    if lead.state == "down":
        return f"Bring back Moorage, which {which}. It is down, and `moorage doctor` says why."
    selector, known = Selector.from_label_selector(lead.namespaces or {}), snapshot.cluster.namespaces.get(namespace)
    if lead.namespaces and not (known and selector.matches(known.labels)):
        return f"Label namespace {namespace} to match {selector}, so that Moorage places its runs. It {which}."
    if not site.takes_over and snapshot.has_steered_runs:
        return f"Add --take-over to Moorage, which {which}. `moorage doctor` prints the command."
    return f"Start the run again, without the mode disabled, and Moorage will place it. It {which}."


def revive(snapshot: Snapshot) -> list[str]:
    """For a run that waits for a controller which is not there."""
    if snapshot.site.leadership.state == "absent":
        return ["Run `moorage release`, since Moorage is no longer installed."]
    start = "Start the controller. `moorage doctor` says what is wrong."
    if snapshot.site.has_watchdog:
        return ["The watchdog frees the run within a minute. If it does not, run `moorage release`.", start]
    return ["Run `moorage release`, since there is no watchdog to free the run.", start]

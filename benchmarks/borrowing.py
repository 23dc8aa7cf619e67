"""What choosing a node costs in a full cluster, where every new group has to borrow. The planner is alone."""

from benchmarks.queue import Backlog
from moorage.model.resources import Resources
from moorage.placement.workqueue import Kind

NODES, NEWCOMERS = (500, 5000), 40
LIMITS = {"borrow_ratio": 2}


def _gi(amount):
    return Resources.parse({"memory": f"{amount}Gi"})


def full_cluster(nodes):
    """Each node has a run that needs all of it. One in a hundred of those is still in a small task."""
    backlog = Backlog(nodes)
    for index in range(nodes):
        backlog.add(sizes=(_gi(1), _gi(15)) if index % 100 == 0 else (_gi(15),))
        backlog.work()
    return backlog


def cost_of_a_loan(nodes):
    """The mean milliseconds for each new group, over all its reconciles."""
    backlog, took = full_cluster(nodes), []
    backlog.time_reconciles(Kind.GROUP, took)
    for _ in range(NEWCOMERS):
        backlog.add(sizes=(_gi(1.25), _gi(2)))
        backlog.work(1)
    if backlog.planner.view.queue.waiting:
        raise RuntimeError("A group found no room to borrow.")
    return 1000 * sum(took) / NEWCOMERS


def measure():
    small, large = map(cost_of_a_loan, NODES)
    return {"borrow_ms": large, "borrow_at_a_tenth_ms": small, "borrow_ratio": large / small}

"""When the watchdog acts, at the real lengths: a Lease of 15 s that is renewed every 3 s, and a read every second."""

import itertools

import pytest

from moorage.controller.watchdog.outage import Outage, Term

UNREADABLE = None
_stamps = itertools.count()


def leads(holder, seconds, duration=15):
    renewals = [Term(holder, str(next(_stamps)), duration) for _ in range(seconds)]
    return [renewals[second - second % 3] for second in range(seconds)]


def killed(term_so_far, seconds):
    return [*term_so_far, *[term_so_far[-1]] * seconds]


def handed_back(seconds):
    return [Term("", str(next(_stamps)), 15)] * seconds


def releasing(*stretches):
    """The seconds at which it would be releasing."""
    outage, found, before = Outage(40), [], UNREADABLE
    for second, term in enumerate(itertools.chain(*stretches)):
        if term is not UNREADABLE:
            outage.saw(term, 0 if before is UNREADABLE else 1)
            if outage.calls_for_release:
                found.append(second)
        before = term
    return found


def test_it_releases_from_40_seconds_after_the_last_renewal_until_a_replica_leads():
    assert releasing(killed(leads("a", 31), 100), leads("b", 60)) == list(range(70, 131))


@pytest.mark.parametrize("after", [handed_back(60), [Term()] * 60], ids=["scaled to zero", "Lease deleted"])
def test_a_lease_that_nobody_takes_is_an_outage_too(after):
    assert releasing(leads("a", 30), after)[0] == 70


@pytest.mark.parametrize(
    "history",
    [
        pytest.param([killed(leads("a", 31), 16), leads("b", 60)], id="fail-over"),
        pytest.param([killed(leads("a", 31), 16), killed(leads("b", 10), 16), leads("c", 60)], id="two fail-overs"),
        pytest.param([leads("a", 30), handed_back(1), leads("b", 4), handed_back(1), leads("c", 60)], id="upgrade"),
        pytest.param([leads("a", 30), handed_back(38), leads("b", 60)], id="restart with a slow first list"),
        pytest.param([leads("a", 30), [Term()] * 2, leads("a", 60)], id="Lease deleted and made again"),
        pytest.param([killed(leads("a", 31, 60), 62), leads("b", 60, 60)], id="fail-over with a long Lease"),
    ],
)
def test_a_change_of_leader_is_no_outage(history):
    assert releasing(*history) == []


def test_time_without_the_api_server_does_not_count():
    before = leads("a", 31)

    assert releasing(before, [UNREADABLE] * 600, [before[-1]] * 30, leads("b", 60)) == []


def test_an_api_server_that_fails_now_and_then_only_delays_the_release():
    before = leads("a", 31)

    assert releasing(before, ([before[-1]] * 9 + [UNREADABLE]) * 10)[0] < 31 + 55


def test_replicas_that_crash_as_soon_as_they_lead_do_not_put_it_off():
    crashes = [killed(leads(f"restart-{number}", 1), 29) for number in range(5)]

    assert releasing(killed(leads("a", 31), 25), *crashes)[0] < 31 + 55

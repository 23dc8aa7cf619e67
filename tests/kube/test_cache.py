import pytest

from moorage.kube.cache import Cache, Identity


def cache_and_changes():
    changes = []
    return Cache(lambda old, new: changes.append((old, new))), changes


def test_event_from_before_a_write_does_not_undo_it():
    cache, changes = cache_and_changes()
    cache.stored(Identity("a", 5), "written")
    cache.saw(Identity("a", 4), "older")
    cache.saw(Identity("a", 5), "written")

    assert changes == [(None, "written")]


def test_late_answer_does_not_bring_back_what_the_watch_saw_deleted():
    cache, _ = cache_and_changes()
    cache.saw(Identity("a", 5), "made")
    cache.saw_deleted("a")
    cache.version = 6
    cache.stored(Identity("a", 5), "made")

    assert cache.items == {}


def test_deleted_object_stays_gone_through_late_events_and_a_list_that_began_before():
    cache, _ = cache_and_changes()
    cache.saw(Identity("a", 1), "made")
    cache.begin_list()
    cache.deleted("a")
    cache.saw(Identity("a", 2), "listed")
    cache.end_list(2)
    cache.saw(Identity("a", 3), "changed")

    assert cache.items == {}


def test_list_reports_what_is_gone_but_keeps_what_was_written_since():
    cache, changes = cache_and_changes()
    cache.saw(Identity("gone", 1), "gone")
    cache.begin_list()
    cache.stored(Identity("new", 9), "new")
    cache.end_list(8)

    assert cache.items == {"new": "new"} and changes[-1] == ("gone", None)


def test_update_that_changes_nothing_keeps_the_copy_that_listeners_have():
    cache, changes = cache_and_changes()
    cache.saw(Identity("a", 1), ["same"])
    cache.saw(Identity("a", 3), ["same"])
    cache.saw(Identity("a", 2), ["older"])

    [(_, reported)] = changes
    assert cache.items["a"] is reported
    assert cache.version_of("a") == 3


def test_list_reports_nothing_of_what_has_not_changed():
    cache, changes = cache_and_changes()
    cache.saw(Identity("a", 1), "made")
    cache.begin_list()
    cache.saw(Identity("a", 1), "made")
    cache.end_list(8)

    assert changes == [(None, "made")]


def test_late_answer_during_a_list_does_not_outlast_it():
    cache, _ = cache_and_changes()
    cache.saw(Identity("changed", 6), "second")
    cache.version = 7
    cache.begin_list()
    cache.stored(Identity("gone", 4), "made")
    cache.stored(Identity("changed", 5), "first")
    cache.saw(Identity("changed", 6), "second")
    cache.end_list(8)

    assert cache.items == {"changed": "second"}


@pytest.mark.parametrize("version_now", [10, 1000])
def test_list_after_a_restore_overrules_all_that_was_known(version_now):
    cache, _ = cache_and_changes()
    for uid, version in {"changed": 90, "made": 91, "deleted": 3, "same version": 9}.items():
        cache.saw(Identity(uid, version), "lost")
    cache.deleted("deleted")
    cache.version = 100

    cache.begin_list()
    for uid, version in {"changed": 2, "deleted": 3, "same version": 9}.items():
        cache.saw(Identity(uid, version), "restored")
    cache.end_list(version_now)
    assert cache.items == dict.fromkeys(["changed", "deleted", "same version"], "restored")

    cache.stored(Identity("changed", version_now + 1), "written")
    assert cache.items["changed"] == "written"


def test_writes_to_a_restored_server_count_before_the_list_has_ended():
    cache, _ = cache_and_changes()
    cache.saw(Identity("old", 90), "lost")
    cache.version = 100

    cache.begin_list()
    cache.stored(Identity("old", 11), "written")
    cache.stored(Identity("new", 12), "written")
    cache.saw(Identity("old", 2), "restored")
    assert cache.items == {"old": "written", "new": "written"}

    cache.end_list(10)
    assert cache.items == {"old": "written", "new": "written"}

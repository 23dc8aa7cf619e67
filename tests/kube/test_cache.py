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
    missing = cache.begin_list()
    cache.deleted("a")
    cache.saw(Identity("a", 2), "listed")
    cache.end_list(2, missing - {"a"})
    cache.saw(Identity("a", 3), "changed")

    assert cache.items == {}


def test_list_reports_what_is_gone_but_keeps_what_was_written_since():
    cache, changes = cache_and_changes()
    cache.saw(Identity("gone", 1), "gone")
    cache.stored(Identity("new", 9), "new")
    cache.end_list(8, cache.begin_list())

    assert cache.items == {"new": "new"} and changes[-1] == ("gone", None)

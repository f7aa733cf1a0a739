import pytest

from solvers.clock import Clock
from solvers.kube import kinds
from solvers.kube.cache import Cache
from solvers.kube.errors import ApiError
from solvers.kube.trimming import CUT
from solvers.kube.watch import Watch
from solvers.model.resources import ChallengeObject, ChallengeStatus, Meta, Pod


def pod(version, uid="first", labels=None):
    labels = {"solver": "true"} if labels is None else labels
    return Pod(Meta("one", "web", uid, str(version), labels=labels))


class Gone:
    async def get(self, *_):
        return None


@pytest.fixture
def cache():
    made = Cache(kinds.POD, labels={"solver": "true"}, index=lambda obj: [obj.metadata.uid])
    made.replace("", [], "10")
    made.heard = []
    made.listeners.append(lambda old, new: made.heard.append((old, new)))
    return made


def test_a_late_watch_event_does_not_undo_our_own_write(cache):
    cache.learn(pod(12))
    cache.apply("", "ADDED", pod(11))
    assert (list(cache), cache.heard) == ([pod(12)], [])


def test_a_slow_reply_does_not_bring_back_what_the_watch_saw_go(cache):
    cache.apply("", "ADDED", pod(11))
    cache.apply("", "DELETED", pod(12))
    cache.learn(pod(11))
    assert list(cache) == []


async def test_late_events_do_not_bring_back_what_a_live_read_found_gone(cache):
    cache.learn(pod(11))
    assert await cache.read(Gone(), "web", "one") is None
    cache.apply("", "MODIFIED", pod(12))
    assert list(cache) == [] and cache.find("first") == []


def test_the_late_deletion_of_a_predecessor_leaves_its_successor(cache):
    cache.learn(pod(13, "second"))
    cache.apply("", "DELETED", pod(12))
    assert cache.find("second") == [pod(13, "second")]


def test_what_a_live_read_finds_is_announced_once(cache):
    cache.discover(pod(11))
    cache.apply("", "ADDED", pod(11))
    assert cache.heard == [(None, pod(11))]


def test_an_object_that_no_watch_would_follow_is_not_kept(cache):
    cache.learn(pod(11))
    cache.discover(pod(12, labels={}))
    assert list(cache) == []


def test_a_relist_announces_what_went_and_keeps_what_is_newer_than_the_list(cache):
    cache.learn(pod(15))
    cache.replace("", [], "14")
    assert list(cache) == [pod(15)]
    cache.replace("", [], "16")
    assert (list(cache), cache.heard) == ([], [(pod(15), None)])


def test_a_watch_that_is_behind_a_list_brings_nothing_back(cache):
    cache.replace("", [], "20")
    cache.apply("", "ADDED", pod(11))
    assert list(cache) == []


async def test_a_cluster_restored_from_a_backup_replaces_what_seemed_newer(cache):
    lists = [([pod(90)], "90"), ([pod(5)], "6")]

    class Restored:
        async def list_with_version(self, *_):
            return lists.pop(0)

        async def watch(self, *_):
            if lists:
                raise ApiError(504, "Too large resource version")
            yield "BOOKMARK", pod(7)
            raise EOFError

    with pytest.raises(EOFError):
        await Watch(Restored(), cache, "", Clock(), may_be_forbidden=False).run()
    assert list(cache) == [pod(5)]


async def test_a_list_overrules_a_history_that_reached_the_same_versions(cache):
    class Restored:
        async def list_with_version(self, *_):
            return [pod(11, "second")], "30"

    cache.apply("", "ADDED", pod(12))
    await cache.relist(Restored(), "")
    assert list(cache) == [pod(11, "second")]
    assert cache.heard[-1] == (pod(12), pod(11, "second"))


def test_an_oversized_field_is_cut_and_its_siblings_stay():
    solver = {"selector": {"dnsNames": ["www.example.test"] * 4000}, "http01": {"ingress": {}}}
    spec = {"token": "kept", "solver": solver, "key": "x" * 40_000}
    spec["issuerRef"] = dict.fromkeys(map(str, range(9000)), "x")
    cache = Cache(kinds.CHALLENGE)
    cache.learn(ChallengeObject(pod(1).metadata, spec, ChallengeStatus(reason="x" * 40_000)))
    (held,) = cache
    assert held.spec == {
        "token": "kept",
        "solver": solver | {"selector": {CUT: {}}},
        "key": CUT,
        "issuerRef": {CUT: {}},
    }
    assert len(held.status.reason) < 3000


@pytest.mark.parametrize("name", ["", "..", "a/b", "%2e%2e", "x" * 254])
def test_a_name_cannot_leave_its_place_in_the_path(name):
    with pytest.raises(ApiError, match="not a valid object name"):
        kinds.SECRET.path("web", name)

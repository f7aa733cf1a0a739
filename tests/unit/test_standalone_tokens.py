"""Whatever part of the store its index holds, the answers are those of the store."""

import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from solvers.standalone import token_index, tokens
from solvers.standalone.credentials import ApiClient
from solvers.standalone.store import open_store, transaction
from solvers.standalone.tokens import Tokens
from tests.standalone_rig import THUMBPRINT, digest

ADMIN = ApiClient("admin", ("*",), ("*",), 0)
LIFETIME = 10
TOKENS = ("a" * 22, "a" * 23, "b" * 128)
DOMAINS = ("a.test", "www.a.test", "x." * 124 + "tests")


class StillClock:
    time = 0.0

    def now(self):
        return self.time


places = st.tuples(st.sampled_from(TOKENS), st.sampled_from(DOMAINS))
steps = (
    st.tuples(st.just("present"), places, st.sampled_from([THUMBPRINT, "z" * 43]))
    | st.tuples(st.just("clean up"), places)
    | st.tuples(st.sampled_from(["wait", "expire", "restart", "index"]))
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from([0, 200, 500, 9999]), st.lists(steps, min_size=15, max_size=40))
def test_answers_follow_every_change_however_full_the_index_is(room, steps):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(open_store(Path(folder))) as db,
        patch.multiple(token_index, MAX_BYTES=room, _BUCKETS=2),
        patch.object(tokens, "_INDEXED_IN_ONE_STEP", 2),
        capture_logs(),
    ):
        db.execute("PRAGMA synchronous = OFF")
        clock, presented = StillClock(), {}
        store = Tokens(db, clock, LIFETIME, 99)
        for step in steps:
            match step:
                case "present", (token, domain), thumbprint:
                    store.present(ADMIN, domain, token, f"{token}.{thumbprint}", "")
                    presented[token, domain] = f"{token}.{thumbprint}".encode(), clock.time
                case "clean up", (token, domain):
                    store.clean_up(ADMIN, domain, token, "")
                    presented.pop((token, domain), None)
                case ("wait",):
                    clock.time += LIFETIME / 2
                case ("expire",):
                    store.expire_some()
                case ("restart",):
                    store = Tokens(db, clock, LIFETIME, 99)
                case ("index",):
                    store.index_some()
            for token in TOKENS:
                live = {
                    domain: (domain, body)
                    for (held, domain), (body, at) in presented.items()
                    if held == token and clock.time < at + LIFETIME
                }
                for host in DOMAINS:
                    allowed = [live[host]] if host in live else [*live.values()] or [None]
                    assert store.find(token, host) in allowed


def test_100_000_tokens_and_unknown_ones_are_answered_without_the_disk(tmp_path):
    host, stored = "thirty-characters.example.test", [digest() for _ in range(100_000)]
    with closing(open_store(tmp_path)) as db:
        with transaction(db):
            rows = ((token, host, f"{token}.{THUMBPRINT}", "admin", 1) for token in sorted(stored))
            db.executemany("INSERT INTO tokens VALUES (?, ?, ?, ?, ?)", rows)
        store = Tokens(db, StillClock(), LIFETIME, len(stored))
        while store.index_some():
            pass
    for token in stored:
        assert store.find(token, host) == (host, f"{token}.{THUMBPRINT}".encode())
    assert store.find(digest(), host) is None


def test_a_full_index_takes_no_more_until_an_entry_leaves(monkeypatch):
    monkeypatch.setattr(token_index, "MAX_BYTES", 100)
    index, (first, second) = token_index.TokenIndex(), TOKENS[:2]
    assert index.put(first, "a.test", f"{first}.{THUMBPRINT}", 1)
    assert not index.put(second, "a.test", f"{second}.{THUMBPRINT}", 1)
    index.discard(first, "a.test")
    assert index.put(second, "a.test", f"{second}.{THUMBPRINT}", 1)
    assert (len(index), index.rows(first)) == (1, [])

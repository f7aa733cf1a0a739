"""The answers given from memory are those of the store."""

import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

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
    | st.tuples(st.sampled_from(["wait", "expire", "restart"]))
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(steps, min_size=15, max_size=40))
def test_answers_follow_every_change(steps):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(open_store(Path(folder))) as db,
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
    for token in stored:
        assert store.find(token, host) == (host, f"{token}.{THUMBPRINT}".encode())
    assert store.find(digest(), host) is None

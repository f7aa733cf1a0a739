import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from solvers.dns01 import Dns01Settings, challenge_name
from solvers.dns01.failures import delay_after, jitter, stable
from solvers.dns01.slots import Slots
from solvers.model.dns01_options import Server
from solvers.model.reasons import Fault


@pytest.mark.parametrize(
    ("text", "server"),
    [
        ("192.0.2.1", ("192.0.2.1", 53)),
        ("192.0.2.1:5353", ("192.0.2.1", 5353)),
        ("2001:db8::1", ("2001:db8::1", 53)),
        ("[2001:db8::1]:54", ("2001:db8::1", 54)),
        ("dns.example.test:53", ("dns.example.test", 53)),
        ("https://dns.example.test/q", ("https://dns.example.test/q", 443)),
    ],
)
def test_name_servers_are_read_in_every_usual_form(text, server):
    assert Server.parse(text) == server


@pytest.mark.parametrize(
    "text", ["", "a b", "a:0", "a:x", "a:70000", "http://a/q", "a/b", "https://u:hunter2@a/q"]
)
def test_a_bad_name_server_is_refused_without_its_password(text):
    with pytest.raises(ValueError, match="name server") as caught:
        Dns01Settings(nameservers=(text,))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("domain", ["", "*.", "a..b", "a b.test", "a.*.test", "a" * 64, "a." * 125])
def test_what_is_not_a_name_is_refused(domain):
    with pytest.raises(ValueError, match="not a DNS name"):
        challenge_name(domain)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("failed, RequestID: 7Hq-2abcXYZ.", "failed, RequestID: <varies>."),
        ("id 123e4567-e89b-12d3-a456-426614174000 failed", "id <varies> failed"),
        ("expired at 2026-01-02T03:04:05Z", "expired at <varies>"),
        ("<Connection at 0x7f3a2c1d0e80>", "<Connection at <varies>>"),
        ("udp 10.0.0.1:53211->10.0.0.2:53", "udp 10.0.0.1:<varies>->10.0.0.2:53"),
        ("CNAME 123e4567-e89b-12d3-a456-426614174000.auth.test", None),
        ("subscription 123e4567-e89b-12d3-a456-426614174000 has no zone", None),
        ("role arn:aws:iam::123456789012:role/dns at 10.0.0.1:15353", None),
    ],
)
def test_error_text_loses_only_what_differs_on_every_try(text, shown):
    assert stable(text) == (shown or text)


def test_the_back_off_doubles_to_a_minute_and_jitter_adds_up_to_a_quarter():
    assert [delay_after(n) for n in (1, 2, 3, 4, 5, 6, 10**6)] == [2, 4, 8, 16, 32, 60, 60]
    waits = [delay_after(2, spread=jitter()) for _ in range(1000)]
    assert 4 <= min(waits) < 4.1
    assert 4.9 < max(waits) <= 5


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.integers(1, 3), st.lists(st.sampled_from(["write", "write", "restart", 0, 1, 2])))
def test_no_write_evicts_a_live_value_and_none_waits_without_need(capacity, steps):
    slots, served, live = Slots("n"), [f"stale{n}" for n in range(capacity)], {}
    for number, step in enumerate(steps):
        if step == "restart":
            slots = Slots("n")
            for value, older in live.items():
                slots.recall(value, older)
            slots.look(set(served), capacity)
        elif step == "write":
            value = str(number)
            try:
                slots.begin(value, capacity)
            except Fault:
                assert served[0] in live
            else:
                live[value], served = set(served), [*served[1:], value]
                slots.end(value, True, 0)
        elif step < len(live):
            slots.release(value := list(live)[step])
            del live[value]
        assert set(live) <= set(served)

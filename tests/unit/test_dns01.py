import pytest

from solvers.dns01 import Dns01Settings, challenge_name
from solvers.dns01.failures import jitter, stable
from solvers.model.dns01_options import Server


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


def test_jitter_adds_up_to_a_quarter():
    spreads = [jitter() for _ in range(1000)]
    assert 1 <= min(spreads) < 1.025
    assert 1.225 < max(spreads) <= 1.25

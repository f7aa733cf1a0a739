"""The proxy variables mean what they mean to Go."""

import pytest

from providers.net.proxies import proxy_for

PROXY = "http://proxy.test:3128"
CASES = [
    ("10.0.0.0/8,*.example.test", "https://10.1.2.3:14000/dir", None),
    ("10.0.0.0/8,*.example.test", "https://11.1.2.3/", PROXY),
    ("10.0.0.0/8, *.Example.test", "http://a.b.EXAMPLE.test/", None),
    ("*.example.test", "http://example.test/", PROXY),
    (".example.test", "http://example.test/", PROXY),
    (".example.test", "http://a.example.test/", None),
    ("example.test", "http://example.test/", None),
    ("example.test", "http://a.example.test/", None),
    ("example.test", "http://badexample.test/", PROXY),
    ("example.test:443", "https://example.test/", None),
    ("example.test:443", "http://example.test/", PROXY),
    ("10.1.2.3:8443", "https://10.1.2.3:8443/", None),
    ("10.1.2.3:8443", "https://10.1.2.3/", PROXY),
    ("2.3", "https://10.1.2.3/", PROXY),
    ("fd00::/8", "https://[fd00::1]/", None),
    ("fd00:0::1", "https://[fd00::1]/", None),
    ("[fd00::1]:443", "https://[fd00::1]/", None),
    ("other.test,*", "https://example.test/", None),
    (",[,example.test:x,example.test/8", "https://example.test/", PROXY),
    ("", "https://localhost:8443/", None),
    ("", "https://127.0.0.2/", None),
]


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", PROXY)
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("https_proxy", "http://outranked.test")
    monkeypatch.delenv("no_proxy", raising=False)


@pytest.mark.parametrize(("no_proxy", "url", "expected"), CASES)
def test_no_proxy(monkeypatch, no_proxy, url, expected):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(url) == expected

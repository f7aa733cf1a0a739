"""Each `--host-check` behind a real nginx and HAProxy, with curl in the CA's place."""

import re

import pytest

from tests.lab.bind import free_port
from tests.lab.install import run
from tests.lab.layout import REPO
from tests.lab.web_proxies import haproxy, nginx, running

HOST, KEY = "127.0.0.1", "token.thumbprint"
MANUAL = (REPO / "docs/standalone.md").read_text()
PASS_ON = "location / {{ proxy_pass http://RESPONDER; {} }}"
NGINX = {
    "nginx keeps Host": PASS_ON.format("proxy_set_header Host $http_host;"),
    "nginx rewrites Host": PASS_ON.format(""),
    "nginx forwards": PASS_ON.format("proxy_set_header X-Forwarded-Host $host;"),
    "nginx redirects": re.search(r"`(return 302 [^`]+)`", MANUAL)[1],
}
HAPROXY = {
    "HAProxy keeps Host": "",
    "HAProxy forwards": """http-request set-header Forwarded 'for=%[src];host="%[hdr(host)]"'
        http-request set-header Host backend""",
}
ALWAYS = {"nginx keeps Host", "HAProxy keeps Host"}
ANSWERED = {
    "host": ALWAYS,
    "forwarded": ALWAYS | {"nginx forwards", "HAProxy forwards"},
    "redirect": ALWAYS | {"nginx redirects"},
}


@pytest.mark.parametrize("mode", ANSWERED)
async def test_a_token_is_served_under_its_own_name_and_no_other(tmp_path, mode):
    async def fronts_that_answer(name):
        async def answer(port):
            ways = (f"{name}:80:{HOST}:{port}", f"acme.example.com:80:{responder}")
            curl = ["curl", "-sS", "-L", "--noproxy", "*"]
            curl += [word for way in ways for word in ("--connect-to", way)]
            return (await run(*curl, f"http://{name}/.well-known/acme-challenge/token")).stdout

        return {front for front, port in ports.items() if await answer(port) == KEY}

    own_port, *others = unused_ports(1 + len(NGINX) + len(HAPROXY))
    responder, ports = f"{HOST}:{own_port}", dict(zip(NGINX | HAPROXY, others, strict=True))
    servers = "".join(
        f"server {{ listen {HOST}:{ports[front]}; {text.replace('RESPONDER', responder)} }}"
        for front, text in NGINX.items()
    )
    sections = "\n".join(
        f"listen p{ports[front]}\nbind {HOST}:{ports[front]}\n{text}\nserver one {responder}"
        for front, text in HAPROXY.items()
    )
    flags = ["--domain=shop.example.test", "--token=token", f"--key={KEY}", f"--host-check={mode}"]
    flags += [f"--listen-host={HOST}", f"--listen-port={own_port}"]
    async with (
        running(["acme-solver", "respond", *flags], tmp_path / "respond.log", HOST, own_port),
        nginx(tmp_path, servers, HOST, ports["nginx keeps Host"]),
        haproxy(tmp_path, sections, HOST, ports["HAProxy keeps Host"]),
    ):
        assert await fronts_that_answer("shop.example.test") == ANSWERED[mode]
        assert await fronts_that_answer("other.example.test") == set()


def unused_ports(count):
    ports = set()
    while len(ports) < count:
        ports.add(free_port())
    return ports

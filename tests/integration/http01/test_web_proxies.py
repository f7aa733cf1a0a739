"""The self-check behind nginx and HAProxy, as people configure them, with Pebble as the judge."""

import asyncio

from tests.integration.embedded import embedding
from tests.integration.http01.tools import routed
from tests.lab import pki
from tests.lab.layout import NODE_IP, spare_address
from tests.lab.responder import standing
from tests.lab.waiting import eventually
from tests.lab.web_proxies import TINYPROXY_PORT, haproxy, nginx, tinyproxy

PASS_ON = "location / { proxy_pass http://RESPONDER; proxy_set_header Host $host; }"
TO_HTTPS = "listen HERE:80; return 301 https://$host$request_uri; } server { listen HERE:443 ssl"
CERTIFICATE = "ssl_certificate PEM; ssl_certificate_key PEM;"

# Each site's name, the reason that it must get (None: a certificate), and its configuration.
NGINX = {
    "plain": (None, f"listen HERE:80; {PASS_ON}"),
    "host-with-port": (None, "listen HERE:80; " + PASS_ON.replace("$host", "$host:$server_port")),
    "to-https": (None, f"{TO_HTTPS} http2; {CERTIFICATE} {PASS_ON}"),
    "gzip-and-chunks": (
        None,
        "listen HERE:80; gzip on; gzip_types *; gzip_min_length 1;"
        f"sub_filter_types *; sub_filter '<head>' ''; {PASS_ON}",
    ),
    "relative-redirect": (
        None,
        "listen HERE:80; absolute_redirect off; location / { return 302 /moved$uri; }"
        + PASS_ON.replace("location /", "location /moved/").replace("RESPONDER", "RESPONDER/"),
    ),
    "host-rewritten": (
        "WrongAnswer",
        "listen HERE:80; location / { proxy_pass http://RESPONDER; }",
    ),
    "dot-files-denied": (
        "WrongAnswer",
        rf"listen HERE:80; location ~ /\. {{ deny all; }} {PASS_ON}",
    ),
    "hangs-up": ("ConnectionDropped", "listen HERE:80; return 444;"),
    "wants-proxy-protocol": ("ConnectionDropped", f"listen HERE:80 proxy_protocol; {PASS_ON}"),
    "no-handshake": ("BadRedirect", f"{TO_HTTPS}; ssl_reject_handshake on;"),
    "https-in-the-clear": ("BadRedirect", f"{TO_HTTPS.removesuffix('ssl')}; {PASS_ON}"),
    "upstream-down": (
        "BackendUnreachable",
        "listen HERE:80; location / { proxy_pass http://HERE:81; }",
    ),
}
# Not `redirect scheme`: Pebble, unlike other CAs, has ":80" in Host, which that would keep.
UPGRADE = "http-request redirect prefix https://%[hdr(host),field(1,:)] code 308 unless { ssl_fc }"
SERVER = "server responder RESPONDER"
HAPROXY = {
    "http-mode": (None, ["bind HERE:80", SERVER]),
    "tls-here": (
        None,
        ["bind HERE:80", "bind HERE:443 ssl crt PEM alpn h2,http/1.1", UPGRADE, SERVER],
    ),
    "adds-proxy-protocol": (
        None,
        [
            *("mode tcp", "bind HERE:80", "server next HERE:81 send-proxy-v2"),
            *("listen behind", "bind HERE:81 accept-proxy", SERVER),
        ],
    ),
    "strict-sni": (
        "BadRedirect",
        ["bind HERE:80", "bind HERE:443 ssl crt PEM strict-sni", UPGRADE, SERVER],
    ),
    "loop": ("BadRedirect", ["bind HERE:80", "http-request redirect prefix /"]),
    "no-server": ("BackendUnreachable", ["bind HERE:80"]),
    "accept-proxy": ("ConnectionDropped", ["bind HERE:80 accept-proxy", SERVER]),
}


async def test_the_check_passes_where_the_ca_does_and_names_what_stops_the_others(
    tenant, new_install, issuer, zones, tmp_path
):
    install = await new_install(tenant, http01=standing(tenant, standingIngress={"enabled": False}))
    await install.responder.ready()
    responder = (await install.responder.pods())[0]["status"]["podIP"]
    pem = tmp_path / "both.pem"
    pem.write_text(
        "".join(path.read_text() for path in pki.issue(tenant.namespace, ["other.test"]))
    )
    sites = NGINX | HAPROXY
    addresses = {site: spare_address() for site in sites}

    def filled(site, text):
        text = text.replace("HERE", addresses[site]).replace("RESPONDER", f"{responder}:8089")
        return text.replace("PEM", str(pem))

    servers = [filled(site, f"server {{ {text} }}") for site, (_, text) in NGINX.items()]
    sections = [
        filled(site, "\n".join([f"listen {site}", *lines])) for site, (_, lines) in HAPROXY.items()
    ]
    for site, address in addresses.items():
        await zones.point(tenant.host(site), address)
    async with (
        nginx(tmp_path, "\n".join(servers), addresses["plain"]),
        haproxy(tmp_path, "\n".join(sections), addresses["http-mode"]),
        embedding(install) as embed,
    ):
        running = await embed()
        orders = {site: await issuer.order(tenant.host(site)) for site in sites}
        stopped = {site: reason for site, (reason, _) in sites.items() if reason}

        await asyncio.gather(*(orders[site].valid() for site in sites.keys() - stopped))

        async def named():
            statuses = {site: await orders[site].status() for site in stopped}
            found = {site: each.get("reason", "") for site, each in statuses.items()}
            assert {site: text.partition(":")[0] for site, text in found.items()} == stopped, found
            return True

        await running.until(named, step=8)

        async def verdict_if_asked(order):
            async def ended():
                (status,) = await order.at_ca()
                return status != "pending" and status

            assert await order.at_ca() == ["pending"]
            await issuer.account.call(order.challenge["spec"]["url"], {})
            return await eventually(ended)

        verdicts = {site: await verdict_if_asked(orders[site]) for site in stopped}
        assert verdicts == dict.fromkeys(stopped, "invalid")


async def test_a_balancer_that_wants_the_proxy_protocol_takes_our_header(
    embed, new_issuer, tmp_path
):
    first, second = spare_address(), spare_address()
    onward = PASS_ON.replace("RESPONDER", NODE_IP)
    async with (
        nginx(tmp_path, f"server {{ listen {second}:80 proxy_protocol; {onward} }}", second),
        haproxy(
            tmp_path,
            f"listen in\nbind {first}:80 accept-proxy\nserver nginx {second}:80 send-proxy",
            first,
        ),
    ):
        await embed()
        settings = {
            "acme-solver.io/http01-self-check-address": first,
            "acme-solver.io/http01-proxy-protocol": "true",
        }
        await (await (await new_issuer(annotations=settings)).order()).valid()


async def test_an_outgoing_proxy_carries_the_check_and_the_calls_to_the_ca_or_is_named(
    tenant, embed, issuer, zones, tmp_path, monkeypatch
):
    def use(scheme, password="right", port=TINYPROXY_PORT):
        url = f"http://solver:{password}@{proxy_address}:{port}"
        monkeypatch.setenv(f"{scheme}_PROXY", url)

    site, proxy_address = spare_address(), spare_address()
    certificate, key = pki.issue(tenant.namespace, ["other.test"])
    server = f"""server {{ {TO_HTTPS.replace("HERE", site)};
        ssl_certificate {certificate}; ssl_certificate_key {key};
        {PASS_ON.replace("RESPONDER", NODE_IP)} }}"""
    await zones.point(tenant.host("www"), site)
    # The test's own client of the CA reads the lower-case name first, and we read the other.
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("NO_PROXY", f"{NODE_IP}:6443")
    async with (
        nginx(tmp_path, server, site),
        tinyproxy(tmp_path, "BasicAuth solver right", proxy_address) as proxy,
    ):
        running = await embed()
        use("HTTP", port=1)
        use("HTTPS", port=1)
        order = await issuer.order(tenant.host("www"))
        await running.reason(order, "CaUnavailable: The CA cannot be used: the HTTP proxy cannot")
        use("HTTPS", "wrong")
        await running.reason(order, "the HTTP proxy refuses the tunnel (HTTP 401)")

        use("HTTPS")
        await running.until(lambda: tenant.list("ingresses"))
        await routed(order)
        assert "NO_PROXY" in await running.reason(order, "The controller's HTTP proxy cannot")
        # The connection to the CA is open by now, so this stops only the check, after its redirect.
        use("HTTP")
        use("HTTPS", "wrong")
        await running.reason(order, "The controller's HTTP proxy refuses the request (HTTP 401)")

        use("HTTPS")
        await running.valid(order)

    assert f"CONNECT {NODE_IP}:14000" in proxy.log
    assert f"GET http://{tenant.host('www')}/.well-known/" in proxy.log
    assert f"CONNECT {tenant.host('www')}:443" in proxy.log

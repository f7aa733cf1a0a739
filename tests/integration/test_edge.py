"""Connections to the real API server, CA and resolver, as users' networks make them."""

import asyncio
import json
import socket
import ssl
import subprocess
import sys
import textwrap
from base64 import urlsafe_b64decode
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from solvers.acme.jws import AccountKey
from solvers.acme.wire import HttpsWire
from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.kube.connection import connect, load_credentials
from solvers.kube.errors import ApiError
from tests.lab import pki
from tests.lab.api import b64
from tests.lab.layout import CA_URL, NODE_IP, lab_file, spare_address
from tests.lab.web_proxies import TINYPROXY_PORT, tinyproxy


async def namespaces_seen_with(tmp_path, cluster=None, user=None):
    config = json.loads(lab_file("kubeconfig").read_text())
    config["clusters"][0]["cluster"] |= cluster or {}
    config["users"][0]["user"] |= user or {}
    (tmp_path / "config").write_text(json.dumps(config))
    async with connect(await load_credentials(str(tmp_path / "config"))) as transport:
        return await Api(transport).list(kinds.NAMESPACE)


async def test_a_kubeconfig_that_impersonates_has_that_users_rights(tmp_path):
    with pytest.raises(ApiError, match='User "jane" cannot list'):
        await namespaces_seen_with(tmp_path, user={"as": "jane"})
    groups = ["developers", "system:masters"]
    user = {"as": "jane", "as-groups": groups, "as-user-extra": {"example.test/why": ["audit"]}}
    assert await namespaces_seen_with(tmp_path, user=user)


def openssl(folder, name, signer, *extensions):
    """Unlike the lab's own, these have no key usage or key identifiers."""
    (folder / "bare.cnf").write_text("[req]\ndistinguished_name=dn\n[dn]\n")
    extensions += ("subjectKeyIdentifier=none", "authorityKeyIdentifier=none")
    command = f"openssl req -config bare.cnf -x509 -nodes -newkey ed25519 -subj /CN={name} "
    command += f"-keyout {name}.key -out {name}.crt "
    command += f"-CA {signer}.crt -CAkey {signer}.key " if signer else ""
    command += " ".join(f"-addext {extension}" for extension in extensions)
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


async def test_a_clusters_bare_intermediate_is_trusted_and_a_strangers_ca_is_not(tmp_path):
    async def no_namespaces(_):
        return web.json_response({"metadata": {}, "items": []})

    for name, signer in (("root", None), ("stranger", None), ("middle", "root")):
        openssl(tmp_path, name, signer, "basicConstraints=CA:true")
    openssl(tmp_path, "leaf", "middle", "subjectAltName=IP:127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "leaf.crt", tmp_path / "leaf.key")
    server = RawTestServer(no_namespaces, host="127.0.0.1")
    await server.start_server(ssl=context)

    def trusting(name):
        bundle = b64((tmp_path / f"{name}.crt").read_bytes())
        return {"server": f"https://127.0.0.1:{server.port}", "certificate-authority-data": bundle}

    try:
        assert await namespaces_seen_with(tmp_path, trusting("middle")) == []
        with pytest.raises(ApiError, match="certificate verify failed"):
            await namespaces_seen_with(tmp_path, trusting("stranger"))
    finally:
        await server.close()


async def test_a_proxy_leads_to_the_api_server_and_its_refusal_shows_no_password(tmp_path):
    def through(password):
        return {"proxy-url": f"http://me:{password}@{address}:{TINYPROXY_PORT}"}

    address = spare_address()
    async with tinyproxy(tmp_path, "BasicAuth me right", address):
        assert await namespaces_seen_with(tmp_path, through("right"))
        with pytest.raises(ApiError) as refusal:
            await namespaces_seen_with(tmp_path, through("outdated"))
    assert "outdated" not in str(refusal.value)
    assert "the HTTP proxy refuses the tunnel (HTTP 401)" in str(refusal.value)


async def test_no_proxy_exempts_the_api_server_the_ca_and_the_self_check(tenant, install, issuer):
    dead = f"http://{spare_address()}:3128"
    variables = {"HTTP_PROXY": dead, "HTTPS_PROXY": dead, "NO_PROXY": "10.0.0.0/8,*.example.test"}
    await install.start(env=variables)
    await (await issuer.order()).valid()


async def test_a_ca_at_an_http_url_is_used(embed, issuer):
    key = AccountKey(pki.key_pem(issuer.account.key))

    async def in_the_clear(request):
        """Pebble speaks only TLS and wants https:// in what is signed, so this signs anew."""
        url, body = CA_URL + request.path, None
        if request.method == "POST":
            jws = await request.json()
            header, payload = (
                urlsafe_b64decode(jws[part] + "==") for part in ("protected", "payload")
            )
            assert json.loads(header)["url"] == plain + request.path
            body = key.sign(issuer.account.url, url, json.loads(header)["nonce"], payload)
        reply = await wire.send(request.method, url, body)
        nonce = {"Replay-Nonce": reply.headers.get("Replay-Nonce", "")}
        body = reply.body.replace(CA_URL.encode(), plain.encode())
        return web.Response(status=reply.status, body=body, headers=nonce)

    async with AsyncExitStack() as stack:
        wire = HttpsWire(pki.ca_pem(), skip_verify=False)
        stack.push_async_callback(wire.close)
        server = await stack.enter_async_context(RawTestServer(in_the_clear, host="127.0.0.1"))
        plain = f"http://127.0.0.1:{server.port}"
        await issuer.patch({"spec": {"acme": {"server": f"{plain}/dir"}}})
        order = await issuer.order(create=False)
        for field in ("url", "authorizationURL"):
            order.challenge["spec"][field] = order.challenge["spec"][field].replace(CA_URL, plain)
        await embed()
        await order.create_challenges()
        await order.valid()


async def in_own_network_files(tmp_path, resolv_conf, hosts, program):
    """Run a program that has these files in /etc, and return what it prints."""
    (tmp_path / "resolv.conf").write_text(resolv_conf)
    (tmp_path / "hosts").write_text(hosts)
    mounts = " && ".join(f"mount -n --bind {name} /etc/{name}" for name in ("resolv.conf", "hosts"))
    process = await asyncio.create_subprocess_exec(
        *("unshare", "--mount", "sh", "-c", f'{mounts} && exec "$0" -c "$1"'),
        *(sys.executable, textwrap.dedent(program)),
        cwd=tmp_path,
        stdout=subprocess.PIPE,
    )
    return json.loads((await process.communicate())[0])


async def test_a_site_is_looked_up_as_absolute_and_a_local_name_is_searched(
    tenant, zones, tmp_path
):
    await zones.point(tenant.host("*.search"), wildcard := spare_address())
    found = await in_own_network_files(
        tmp_path,
        f"nameserver {NODE_IP}\nsearch search.{tenant.domain}\noptions ndots:5\n",
        f"10.245.0.9 other Aliased.{tenant.domain} # {tenant.host('www')}\r\n",
        f"""
        import asyncio, json
        from solvers.http01.addresses import Resolver
        names = [("www.{tenant.domain}", False), ("aliased.{tenant.domain}", False), ("lb", True)]
        print(json.dumps([asyncio.run(Resolver().addresses(n, local=l)) for n, l in names]))
        """,
    )
    assert found == [[NODE_IP], ["10.245.0.9"], [wildcard]]


class DeafResolver(asyncio.DatagramProtocol):
    """Passes questions on to BIND, but for those about a name with `dead` in it."""

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, question, asker):
        if b"dead" not in question:
            with socket.socket(type=socket.SOCK_DGRAM) as upstream:
                upstream.settimeout(10)
                upstream.sendto(question, (NODE_IP, 53))
                self.transport.sendto(upstream.recv(4096), asker)


async def test_names_that_get_no_answer_hold_up_no_other_tenants(tenant, tmp_path):
    address = spare_address()
    listening, _ = await asyncio.get_running_loop().create_datagram_endpoint(
        DeafResolver, (address, 53)
    )
    found = await in_own_network_files(
        tmp_path,
        f"nameserver {address}\noptions timeout:30\n",
        "",
        f"""
        import asyncio, json, os, threading, uvloop
        from dns.rdatatype import A
        from providers.net.names import server_addresses
        from solvers.clock import Clock
        from solvers.dns01.transport import Server, DnsTransport
        from solvers.http01.addresses import Resolver
        from providers.net.tenant import TENANT

        async def main():
            transport, resolver = DnsTransport(Clock()), Server("{address}")
            async def ask(name):
                return [(await transport.ask(resolver, name, A, recurse=True)).answer[0][0].address]
            ways = (server_addresses, Resolver().addresses, ask)
            TENANT.set("a")
            stuck = [[asyncio.create_task(w(f"dead{{n}}.test")) for n in range(60)] for w in ways]
            await asyncio.sleep(0.1)
            TENANT.set("b")
            found = [await way("{tenant.host("www")}") for way in ways]
            ended = [sum(task.done() for task in tasks) for tasks in stuck]
            print(json.dumps([found, ended]), flush=True)
            os._exit(0)

        uvloop.run(main())
        """,
    )
    listening.close()
    # Only those past the tenant's 32 threads have ended, by being refused.
    assert found == [[[NODE_IP]] * 3, [28, 0, 0]]

"""Orders at Pebble through two standalone servers on PostgreSQL, while they are killed in turn.

    python -m tests.benchmarks.fleet

A third each use HTTP-01, the built-in DNS behind Unbound, and an RFC 2136 zone. nginx is the load
balancer. It exits 1 unless every order succeeds and nothing is left.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import josepy
from acme import challenges, client, crypto_util, messages
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from solvers.standalone.builtin_zones import subdomain_of
from solvers.standalone.hook_client import HookAnswer, HookClient
from tests.lab.bind import Bind, free_port
from tests.lab.postgres import Postgres
from tests.lab.unbound import Unbound
from tests.standalone_rig import (
    BUILTIN_ZONE,
    PROGRAM,
    Process,
    builtin_zone,
    running_pebble,
    zone_entry,
)

ZONE = "example.test"
KINDS = ("http", "builtin", "rfc2136")
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log nginx.log;
events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    proxy_set_header Host $host;
    {}
}}
"""
BALANCED = """
    upstream {key} {{ server {0} max_fails=0; server {1} max_fails=0; }}
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://{key}; }} }}
"""
# Pebble gives its resolver 2 s and one try, where a public CA gives several times that. Over UDP,
# Unbound can spend longer than this on a dead server before it asks the other.
UNBOUND = "tcp-upstream: yes"
LEFT = """SELECT (SELECT count(*) FROM tokens) + (SELECT count(*) FROM builtin_values)
    + (SELECT count(*) FROM records)"""
# A server was killed in a write, so the removal is repeated some minutes later. The simulation
# follows such rows to their end.
TO_REMOVE_AGAIN = """SELECT count(DISTINCT (name, value)) FROM open_writes
    JOIN record_states USING (name, value) WHERE retry_at > 0"""


def records_for(domain):
    if domain.startswith("builtin"):
        return f"_acme-challenge.{domain}. CNAME {subdomain_of(domain)}.{BUILTIN_ZONE}.\n"
    return f"{domain}. A 127.0.0.1\n"


@contextmanager
def balancer(folder, addresses, ports):
    parts = (
        BALANCED.format(*(a[key] for a in addresses), key=key, port=p) for key, p in ports.items()
    )
    (folder / "nginx.conf").write_text(NGINX.format("".join(parts)))
    nginx = [shutil.which("nginx") or "/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf"]
    with subprocess.Popen([*nginx, "-e", "stderr"]) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def killed_in_turn(start, seconds):
    """Gives the list of kills so far. One server is always up."""
    servers, kills, stop = [start(0), start(1)], [], threading.Event()

    def kill():
        for number in itertools.cycle((0, 1)):
            if stop.wait(seconds):
                return
            servers[number].kill()
            kills.append(number)
            servers[number] = start(number)

    with ThreadPoolExecutor() as thread:
        killer = thread.submit(kill)
        try:
            yield kills
        finally:
            stop.set()
            failure = killer.exception()
            for server in servers:
                server.kill()
    assert not failure, failure


class OneAtATime(client.ClientNetwork):
    """Pebble can deadlock when requests overlap. Its validations still run side by side."""

    turn = threading.RLock()

    def post(self, *arguments, **settings):
        with self.turn:
            return super().post(*arguments, **settings)


def order(domain, directory_url, ca_file, hook):
    """None once the certificate is issued and the answer cleaned up, or else the failure."""
    key = josepy.JWKEC(key=ec.generate_private_key(ec.SECP256R1()))
    network = OneAtATime(key, alg=josepy.ES256, verify_ssl=str(ca_file))
    pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    wanted = challenges.HTTP01 if domain.startswith("http") else challenges.DNS01
    try:
        ca = client.ClientV2(client.ClientV2.get_directory(directory_url, network), network)
        ca.new_account(messages.NewRegistration.from_data(terms_of_service_agreed=True))
        placed = ca.new_order(crypto_util.make_csr(pem, [domain]))
        (offer,) = (c for c in placed.authorizations[0].body.challenges if type(c.chall) is wanted)
        response, value = offer.response_and_validation(key)
        answers = [HookAnswer(domain, offer.chall.encode("token"), value)]
        hook.present(answers)
        try:
            ca.answer_challenge(offer, response)
            ca.poll_and_finalize(placed, datetime.now() + timedelta(seconds=90))  # noqa: DTZ005
        finally:
            hook.clean_up(answers)
    except Exception as error:
        failed = getattr(error, "failed_authzrs", ())
        causes = [one.error.detail for each in failed for one in each.body.challenges if one.error]
        return f"{domain}: {error!r} {causes}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--orders", type=int, default=500)
    parser.add_argument("--at-once", type=int, default=20)
    parser.add_argument("--kill-every", type=float, default=3, help="seconds")
    options = parser.parse_args()
    domains = [f"{KINDS[number % 3]}{number}.{ZONE}" for number in range(options.orders)]
    keys = ("http-listen", "api-listen", "dns-listen")
    addresses = [{key: f"127.0.0.1:{free_port()}" for key in keys} for _ in range(2)]
    own = [SimpleNamespace(host="127.0.0.1", port=a["dns-listen"].split(":")[1]) for a in addresses]
    os.environ["no_proxy"] = "127.0.0.1"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(Postgres())
        bind = stack.enter_context(Bind(folder, {ZONE: "".join(map(records_for, domains))}))
        resolver = stack.enter_context(
            Unbound(folder, {ZONE: bind, BUILTIN_ZONE: own}, options=UNBOUND)
        )
        directory_url, ca_file, http_port = stack.enter_context(
            running_pebble(folder, resolver.address)
        )
        ports = {"http-listen": http_port, "api-listen": free_port()}
        stack.enter_context(balancer(folder, addresses, ports))
        url, before = postgres.new_database(), bind.snapshot(ZONE)
        (folder / "config.toml").write_text(builtin_zone() + zone_entry(folder, bind, ZONE))

        def start(number):
            flags = [f"--{key}={address}" for key, address in addresses[number].items()]
            where = ["--config=config.toml", "--state-dir=state", f"--store={url}"]
            return Process(folder, command=[PROGRAM, "serve", *where, *flags]).__enter__()

        def place(domain):
            api_url = f"http://127.0.0.1:{ports['api-listen']}"
            hook = HookClient(api_url, folder / "state/admin.credential", None, 30)
            return order(domain, directory_url, ca_file, hook)

        began = time.monotonic()
        with (
            killed_in_turn(start, options.kill_every) as kills,
            ThreadPoolExecutor(options.at_once) as pool,
        ):
            failures = list(filter(None, pool.map(place, domains)))
        again = int(postgres.sql(TO_REMOVE_AGAIN, url))
        rows, records = int(postgres.sql(LEFT, url)) - again, set(bind.snapshot(ZONE)) - set(before)
    print(*failures, sep="\n")
    print(
        f"{len(domains) - len(failures)} of {len(domains)} orders succeeded in "
        f"{time.monotonic() - began:.0f} s, with {len(kills)} kills. "
        f"Left: {rows} rows in the store, {len(records)} records in BIND. "
        f"{again} more rows wait to repeat a removal."
    )
    sys.exit(bool(failures or rows or records))


if __name__ == "__main__":
    main()

"""Unmodified certbot, lego and dehydrated get certificates from Pebble through the server.

The commands are the examples of docs/standalone.md, with this machine's addresses put in.
"""

import asyncio
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from cryptography import x509

from tests.lab.bind import Bind, free_port
from tests.lab.unbound import Unbound
from tests.lab.waiting import eventually
from tests.standalone_rig import (
    BUILTIN_ZONE,
    PROGRAM,
    REPO,
    THUMBPRINT,
    Process,
    manual_example,
    running_pebble,
    self_signed,
)

ZONE = "example.com"
WILDCARD = {"example.com", "*.example.com"}
MANIFESTS = REPO / "manifests/standalone"


@dataclass
class World:
    bind: Bind
    directory_url: str
    ca_file: Path
    http_port: int


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pebble")
    with (
        Bind(folder, {ZONE: "@ A 127.0.0.1\nwww A 127.0.0.1\nshop A 127.0.0.1"}) as bind,
        running_pebble(folder, bind.address) as pebble,
    ):
        yield World(bind, *pebble)


@pytest.fixture
def delegating_host(tmp_path):
    """The CA and the clients ask a real resolver, which follows a CNAME into the built-in DNS."""
    (folder := tmp_path / "world").mkdir()
    own = SimpleNamespace(host="127.0.0.1", port=free_port())
    with (
        Bind(folder, [ZONE]) as bind,
        Unbound(folder, {ZONE: bind, BUILTIN_ZONE: own}) as resolver,
        running_pebble(folder, resolver.address) as pebble,
    ):
        host = Host(World(resolver, *pebble), tmp_path)
        config = manual_example('"builtin"').replace("192.0.2.10:53", f"{own.host}:{own.port}")
        config = 'tls_cert = "api.crt"\ntls_key = "api.key"\n' + config
        (tmp_path / "config.toml").write_text(config.replace("192.0.2.10", own.host))
        with host.serve("acme-solver serve --config config.toml"):
            told = host.run(f"exec 2>&1\n{manual_example('clients add web3')}")
            name, target = re.search(r"(\S+)\. CNAME (\S+)", told).groups()
            bind.add(name, "CNAME", target)
            account = json.loads((tmp_path / "accounts.json").read_text())[ZONE]
            (tmp_path / "web1.credential").write_text("{username}:{password}\n".format(**account))
            yield host


class Host:
    """A user's shell, where each client is pointed at Pebble and keeps its files in `folder`."""

    def __init__(self, world, folder):
        self.world, self.folder = world, folder
        self.api_address = f"127.0.0.1:{free_port()}"
        self.api_ca, _ = self_signed(folder)
        (folder / "bin").mkdir()
        (folder / "wellknown").mkdir()
        (folder / "dehydrated.conf").write_text(
            f'CA="{world.directory_url}"\nBASEDIR="{folder}"\nWELLKNOWN="{folder}/wellknown"\n'
            'KEYSIZE=2048\nHOOK_CHAIN="${CHAIN:-no}"\n'
        )
        certbot_folders = (f"--{kind}-dir={folder}/certbot" for kind in ("config", "work", "logs"))
        server = f"--server={world.directory_url}"
        self._wrap("certbot", server, *certbot_folders, "-n", "--agree-tos", "-m", "a@example.com")
        self._wrap("lego", server, f"--dns.resolvers={world.bind.address}", "--dns.disable-cp")
        self._wrap("dehydrated", "--config", f"{folder}/dehydrated.conf")
        trust = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "LEGO_CA_CERTIFICATES")
        self.env = dict.fromkeys(trust, str(world.ca_file)) | {
            "PATH": f"{folder}/bin:{Path(PROGRAM).parent}:{os.environ['PATH']}",
            "HOME": str(folder),
            "SSL_CERT_FILE": str(self.api_ca),
            "HTTPREQ_POLLING_INTERVAL": "1",
            "ACME_SOLVER_STATE_DIR": str(folder / "state"),
            "ACME_SOLVER_HTTP_LISTEN": f"127.0.0.1:{world.http_port}",
            "ACME_SOLVER_API_LISTEN": self.api_address,
            "ACME_SOLVER_API_URL": f"http://{self.api_address}",
            "ACME_SOLVER_CA_FILE": str(self.api_ca),
            "ACME_SOLVER_DNS01_RECURSIVE_NAMESERVERS": world.bind.address,
            "ACME_SOLVER_DNS01_RECURSIVE_NAMESERVERS_ONLY": "true",
        }

    def _wrap(self, client, *flags):
        wrapper = self.folder / "bin" / client
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join([shutil.which(client), *flags])} "$@"\n')
        wrapper.chmod(0o755)

    def run(self, commands, **env):
        commands = (
            commands.replace("acme.example.com:8090", self.api_address)
            .replace("/etc/acme-solver/credential", str(self.folder / "web1.credential"))
            .replace(
                "acme-v02.api.letsencrypt.org", self.world.directory_url[8:-4].replace(":", "_")
            )
        )
        result = subprocess.run(
            ["sh", "-ec", commands],
            cwd=self.folder,
            env=self.env | env,
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def serve(self, command, **env):
        words = shlex.split(command) if isinstance(command, str) else command
        return Process(self.folder, command=words, env=self.env | env)

    def serve_as_configured(self, thumbprint=THUMBPRINT):
        bind = self.world.bind
        (self.folder / "tsig.key").write_text(bind.key.secret)
        config = manual_example("[zones.config]").replace("192.0.2.53:53", bind.address)
        (self.folder / "config.toml").write_text(config.replace(THUMBPRINT, thumbprint))
        return self.serve("acme-solver serve --config config.toml")

    def certified_names(self):
        patterns = ("certbot/live/*/cert.pem", "certs/*/cert.pem", "**/certificates/*.com.crt")
        (path,) = (path for pattern in patterns for path in self.folder.glob(pattern))
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
        assert "Pebble" in certificate.issuer.rfc4514_string()
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        return set(names.value.get_values_for_type(x509.DNSName))


@pytest.fixture
def host(world, tmp_path):
    before = world.bind.snapshot(ZONE)
    yield Host(world, tmp_path)
    assert world.bind.snapshot(ZONE) == before


def audited(server, kind):
    return re.findall(rf"event=audit action={kind}\.(\w+) client=(\w+)", server.output)


DNS_CLIENTS = {
    "certbot": ("--preferred-challenges dns", {}),
    "dehydrated": ("dehydrated --cron", {"CHAIN": "yes"}),
    "lego": ("--dns httpreq", {}),
    "lego in raw mode": ("--dns httpreq", {"HTTPREQ_MODE": "RAW"}),
}


@pytest.mark.parametrize(("marker", "env"), DNS_CLIENTS.values(), ids=list(DNS_CLIENTS))
def test_a_client_gets_a_wildcard_certificate_over_dns01(host, marker, env):
    with host.serve_as_configured() as server:
        host.run(manual_example("clients add web1").replace("acme-solver serve clients list", ""))
        host.run(manual_example(marker), **env)
    assert host.certified_names() == WILDCARD
    assert audited(server, "dns01") == [("present", "web1")] * 2 + [("cleanup", "web1")] * 2


def test_lego_gets_a_wildcard_certificate_through_the_built_in_dns(delegating_host):
    # Debian builds lego without its acme-dns provider.
    delegating_host.run(manual_example("--dns httpreq"))
    assert delegating_host.certified_names() == WILDCARD


def test_certbot_gets_a_wildcard_through_the_built_in_dns_and_renews_under_cron(delegating_host):
    host = delegating_host
    host.run(manual_example("--preferred-challenges dns"))
    renew = "certbot renew --force-renewal --no-random-sleep-on-renew"
    assert "all renewals succeeded" in host.run(renew, PATH=f"{host.folder}/bin:/usr/bin:/bin")
    assert host.certified_names() == WILDCARD


def test_dehydrated_gets_a_certificate_over_http01_with_only_curl(host):
    with host.serve_as_configured() as server:
        assert "*.example.com,example.com" in host.run(manual_example("clients add web1"))
        host.run(manual_example("hook script"))
        order = manual_example("dehydrated --cron").replace(
            "-v acme-solver-hook", "-v ./acme-solver-hook"
        )
        host.run(order.replace("dns-01", "http-01").replace("example.com *.", "www."))
        assert "Revoked" in host.run(manual_example("clients revoke"))
    assert host.certified_names() == {"www.example.com"}
    assert audited(server, "http01") == [("present", "web1"), ("cleanup", "web1")]


def test_lego_gets_a_certificate_over_http01_from_its_thumbprint(host):
    thumbprint = host.run(manual_example("serve thumbprint")).strip()
    with host.serve_as_configured(thumbprint):
        host.run(manual_example("--http.webroot"), TMPDIR=str(host.folder))
    assert host.certified_names() == {"shop.example.com"}


def test_the_commands_of_the_sidecar_example_get_a_certificate_through_a_webroot(host):
    services = yaml.safe_load((MANIFESTS / "compose.yaml").read_text())["services"]
    here = {"=/": f"={host.folder}/", "=:8080": f"=127.0.0.1:{host.world.http_port}", ":8090": ":0"}
    (host.folder / "webroot").mkdir()
    commands = {name: shlex.join([name, *service["command"]]) for name, service in services.items()}
    for old, new in here.items():
        commands = {name: command.replace(old, new) for name, command in commands.items()}
    with host.serve(commands["acme-solver"]):
        host.run(commands["lego"])
    assert host.certified_names() == {"www.example.com"}


def test_the_command_of_the_systemd_unit_starts_reports_that_it_is_ready_and_reloads(host):
    unit = (MANIFESTS / "acme-solver.service").read_text()
    command = re.search(r"ExecStart=(.*)", unit)[1]
    for path in ("/etc/acme-solver", "/var/lib/acme-solver"):
        command = command.replace(path, str(host.folder))
    uncommented = re.sub(r"^#(?=\S)", "", (MANIFESTS / "config.toml").read_text(), flags=re.M)
    (host.folder / "config.toml").write_text(uncommented.replace("192.0.2.53", "127.0.0.1"))
    (host.folder / "tsig.key").write_text(host.world.bind.key.secret)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{host.api_address}")
        manager.settimeout(30)
        with host.serve(command, NOTIFY_SOCKET=f"@{host.api_address}") as server:
            assert manager.recv(64) == b"READY=1"
            assert "DNS-01      example.com" in server.output
            host.run(re.search(r"ExecReload=(.*)", unit)[1], MAINPID=str(server.process.pid))
            asyncio.run(eventually(lambda: "Reloaded" in server.output))


def test_installed_from_a_wheel_it_gets_certbot_a_certificate_over_http01(host):
    dist, venv = host.folder / "dist", host.folder / "venv"
    python = [sys.executable, "-m"]
    subprocess.run([*python, "hatchling", "build", "-t", "wheel", "-d", dist], cwd=REPO, check=True)
    subprocess.run([*python, "venv", "--without-pip", venv], check=True)
    install = ["install", "--no-index", "--no-deps", "--no-compile", "--quiet", *dist.iterdir()]
    subprocess.run([*python, "pip", "--python", venv / "bin/python", *install], check=True)
    # The dependencies are borrowed, so no network is needed. The link to the checkout is not.
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    host.env["PATH"] = f"{venv}/bin:{host.env['PATH']}"
    where = "python -c 'import solvers, providers; print(solvers.__file__, providers.__file__)'"
    assert host.run(where).count(str(packages)) == 2
    assert "curl" in host.run(f"{venv}/bin/acme-solver-hook script")
    assert (packages / "solvers/standalone/openapi.json").exists()

    with host.serve(manual_example("acme-solver serve\n")) as server:
        host.run(manual_example("--preferred-challenges http"))
    assert host.certified_names() == {"www.example.com"}
    assert audited(server, "http01") == [("present", "admin"), ("cleanup", "admin")]

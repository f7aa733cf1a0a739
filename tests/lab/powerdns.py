"""A real PowerDNS with its HTTP API, on free loopback ports."""

import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import requests

from tests.lab.bind import BindClient, free_port, quoted

SCHEMA = Path("/usr/share/pdns-backend-sqlite3/schema/schema.sqlite3.sql")


class PowerDns:
    api_key = "the-api-key"

    def __init__(self, directory, zone):
        self.directory, self.zone = directory, zone
        self._dns_port, self._api_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self._api_port}"
        queries = BindClient("127.0.0.1", self._dns_port, key=None)
        self.txt, self.ttl = queries.txt, queries.ttl

    def seed(self, name, values, ttl):
        records = [{"content": quoted(value), "disabled": False} for value in values]
        rrset = {"name": f"{name}.", "type": "TXT", "ttl": ttl, "records": records}
        self._api("PATCH", f"/{self.zone}.", {"rrsets": [rrset | {"changetype": "REPLACE"}]})

    def _api(self, method, path, body):
        with requests.Session() as session:
            session.trust_env = False
            url = f"{self.url}/api/v1/servers/localhost/zones{path}"
            headers = {"X-API-Key": self.api_key}
            session.request(method, url, json=body, headers=headers, timeout=30).raise_for_status()

    def __enter__(self):
        database, log = self.directory / "pdns.sqlite3", self.directory / "pdns.log"
        with closing(sqlite3.connect(database)) as connection:
            connection.executescript(SCHEMA.read_text())
        settings = f"""
            no-config launch=gsqlite3 gsqlite3-database={database} gsqlite3-pragma-synchronous=0
            socket-dir=. local-address=127.0.0.1 local-port={self._dns_port}
            api=yes api-key={self.api_key} webserver-address=127.0.0.1
            webserver-port={self._api_port} cache-ttl=0 query-cache-ttl=0 negquery-cache-ttl=0
            security-poll-suffix= disable-syslog=yes
        """
        program = shutil.which("pdns_server") or "/usr/sbin/pdns_server"
        with log.open("w") as output:
            command = [program, *(f"--{setting}" for setting in settings.split())]
            self._process = subprocess.Popen(
                command, stdout=output, stderr=output, cwd=self.directory
            )
        zone = {"name": f"{self.zone}.", "kind": "Native", "nameservers": [f"ns.{self.zone}."]}
        deadline = time.monotonic() + 60
        try:
            while self._process.poll() is None and time.monotonic() < deadline:
                with suppress(requests.ConnectionError):
                    self._api("POST", "", zone)
                    return self
                time.sleep(0.05)
            raise RuntimeError(f"PowerDNS did not get ready:\n{log.read_text()[-3000:]}")
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

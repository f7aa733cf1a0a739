"""A real caching resolver that knows only the zones that it is told of."""

import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import dns.exception

from tests.lab.bind import TIMEOUT, BindClient, free_port


class Unbound(BindClient):
    """`zones` maps each name to the server, or servers, to ask. Each has a host and a port.

    With None it knows all zones, from the root that `options` must name.
    """

    def __init__(self, directory, zones, host="127.0.0.1", port=None, options=""):
        super().__init__(host, port or free_port(), key=None)
        closed = "" if zones is None else 'local-zone: "." refuse\nlocal-zone: "test." static'
        zones = zones or {}
        self._config = Path(directory) / f"unbound-{host}-{self.port}.conf"
        text = f"""
            server:
                interface: {host}@{self.port}
                access-control: 0.0.0.0/0 allow
                username: ""
                chroot: ""
                pidfile: ""
                use-syslog: no
                do-ip6: no
                do-not-query-localhost: no
                module-config: "iterator"
                {closed}
                {options}
        """
        for zone in zones:
            text += f'local-zone: "{zone}." transparent\n'
        for zone, servers in zones.items():
            text += f'stub-zone:\n name: "{zone}."\n'
            for server in servers if isinstance(servers, list) else [servers]:
                text += f" stub-addr: {server.host}@{server.port}\n"
        self._config.write_text(text)

    def __enter__(self):
        program = shutil.which("unbound") or "/usr/sbin/unbound"
        self._process = subprocess.Popen([program, "-d", "-c", self._config])
        deadline = time.monotonic() + TIMEOUT
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, EOFError, dns.exception.DNSException):
                self.query("localhost", "SOA")
                return self
            time.sleep(0.02)
        self.__exit__()
        raise RuntimeError("unbound did not get ready")

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

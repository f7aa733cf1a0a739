"""The distribution's PostgreSQL on a free loopback port.

with Postgres() as postgres:
    url = postgres.new_database()
"""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.lab.bind import TIMEOUT, free_port

PASSWORD = "p@ss/word"


class Postgres:
    def __init__(self):
        self.port = free_port()
        self._programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        # It refuses to run as root, and pytest's folders are closed to other users.
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}
        self._process = None

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, "nobody")
        flags = ["-Ddata", "-Uacme", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        initdb = [self._programs / "initdb", *flags, "--no-locale", "-EUTF8"]
        subprocess.run(initdb, cwd=self._folder, check=True, capture_output=True, **self._user)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        flags = ["-Ddata", f"-p{self.port}", "-h127.0.0.1", "-k", "", "-F"]
        self._process = subprocess.Popen(
            [self._programs / "postgres", *flags],
            cwd=self._folder,
            stderr=subprocess.DEVNULL,
            **self._user,
        )
        deadline = time.monotonic() + TIMEOUT
        ready = [self._programs / "pg_isready", "-q", "-h127.0.0.1", f"-p{self.port}"]
        while subprocess.run(ready).returncode:
            assert self._process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    @contextmanager
    def frozen(self):
        """It keeps its connections and answers on none, like one behind a broken network."""
        parent = self._process.pid
        children = subprocess.run(["ps", "-opid=", f"--ppid={parent}"], capture_output=True).stdout
        processes = [parent, *map(int, children.split())]
        try:
            self._signal(processes, signal.SIGSTOP)
            yield
        finally:
            self._signal(processes, signal.SIGCONT)

    def url(self, database):
        return f"postgresql://acme:p%40ss%2Fword@127.0.0.1:{self.port}/{database}"

    def sql(self, statement, url=None):
        psql = [self._programs / "psql", "-XAtc", statement, url or self.url("postgres")]
        return subprocess.run(psql, check=True, capture_output=True, text=True).stdout.strip()

    def new_database(self):
        name = f"d{secrets.token_hex(4)}"
        self.sql(f"CREATE DATABASE {name}")
        return self.url(name)

    @staticmethod
    def _signal(processes, number):
        for process in processes:
            with suppress(ProcessLookupError):
                os.kill(process, number)

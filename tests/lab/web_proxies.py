"""nginx, HAProxy and Tinyproxy, each one process with the configuration that a test gives it.

async with nginx(tmp_path, f"server {{ listen {address}:80; ... }}", address):   # it listens
"""

import asyncio
from contextlib import asynccontextmanager

from tests.lab.processes import Process
from tests.lab.waiting import eventually

TINYPROXY_PORT = 8888


def nginx(folder, servers, address, port=80):
    temporary = "".join(
        f"{kind}_temp_path {folder}/nginx-{kind};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    # As root it hands its folders to `user`, and a user namespace has only root.
    config = f"""
        daemon off; master_process off; user root; pid {folder}/nginx.pid; error_log stderr;
        events {{}}
        http {{ access_log off; {temporary} {servers} }}
    """
    return _configured(folder, ["nginx", "-e", "stderr", "-c"], config, address, port)


def haproxy(folder, sections, address, port=80):
    config = f"""
        global
            maxconn 200
            nbthread 1
        defaults
            mode http
            retries 0
            timeout connect 20s
            timeout client 20s
            timeout server 20s
        {sections}
    """
    return _configured(folder, ["haproxy", "-db", "-f"], config, address, port)


def tinyproxy(folder, lines, address):
    """A forward proxy, which the other two are not: neither answers CONNECT."""
    config = f"Listen {address}\nPort {TINYPROXY_PORT}\nMaxClients 100\nLogLevel Connect\n{lines}"
    return _configured(folder, ["tinyproxy", "-d", "-c"], config, address, TINYPROXY_PORT)


def _configured(folder, command, config, address, port):
    path = folder / f"{command[0]}-{address}.conf"
    path.write_text(config.rstrip() + "\n")
    return running([*command, path], path.with_suffix(".log"), address, port)


@asynccontextmanager
async def running(command, log_path, address, port):
    """Yields the process once it listens."""

    async def listens():
        process.check_running()
        _, writer = await asyncio.open_connection(address, port)
        writer.close()
        return True

    process = Process(command, log_path)
    try:
        await eventually(listens, what=command[0], retry_on=ConnectionRefusedError)
        yield process
    finally:
        process.kill()

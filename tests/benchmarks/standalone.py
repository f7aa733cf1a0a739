"""The standalone server's start, memory and rates on either store, beside bare aiohttp and nginx.

    python -m tests.benchmarks.standalone

The servers take turns in short rounds, so that other load on the machine falls on all alike.
It exits 1 if a target is missed.
"""

import argparse
import asyncio
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from solvers.http01.responder import CHALLENGE_PATH
from solvers.model.text import digest_of
from solvers.standalone.store import Answer, AnswerKind, open_store
from tests.lab.bind import free_port
from tests.lab.postgres import Postgres
from tests.standalone_rig import BUILTIN_ZONE, PROGRAM, THUMBPRINT, Process, builtin_zone, exchange

HOST = "www.example.test"
MANY = 100_000
BARE_ONE, BARE_RANDOM = "bare aiohttp", "bare aiohttp, at random"
SERVE_ONE, SERVE_MANY = "serve, 1 token", f"serve, {MANY:,} tokens"
SERVE_RANDOM, SHARED_RANDOM = "  asked for at random", "  on PostgreSQL"

# aiohttp's low-level server, with no router, log or look-up: the least that it can do.
BARE = """
import asyncio, sys
from aiohttp import web

async def handle(request):
    return web.Response(body=b"x" * 87)

async def main():
    server, port = web.Server(handle, access_log=None), int(sys.argv[1])
    listening = await asyncio.get_running_loop().create_server(server, "127.0.0.1", port)
    await listening.serve_forever()

asyncio.run(main())
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    server {{ listen 127.0.0.1:{port}; root .; }}
}}
"""
# The requests are made before the clock starts, so that wrk is not what is measured. Each run has
# its own seed, or all would ask for the same few thousand tokens.
REQUESTS = """
local requests = {{}}
init = function()
  math.randomseed({seed})
  for token in io.lines("{tokens}") do
    requests[#requests + 1] = "GET {path}" .. token .. " HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n"
  end
end
request = function() return requests[math.random(#requests)] end
"""
ZONE = '[[zones]]\nname = "example.test"\nprovider = "rfc2136"\nconfig.nameserver = "127.0.0.1"\n'


def token(number):
    """In no order, like a CA's."""
    return digest_of(str(number))


def fill(folder, count, url=None, kind=AnswerKind.TOKEN):
    """Store tokens or TXT values, and list them in a file for the load generator."""
    if kind is AnswerKind.TOKEN:
        rows = [(one, HOST, f"{one}.{THUMBPRINT}") for one in map(token, range(count))]
    else:
        rows = [(name := f"n{n}.{BUILTIN_ZONE}", token(n), name) for n in range(count)]

    async def store():
        answers = [Answer(*row, "admin", time.time() + 86_400) for row in rows]
        async with open_store(folder / "state", url) as opened, opened.writing(bulk=True) as writes:
            await writes.change_answers(kind, answers)

    asyncio.run(store())
    folder.mkdir(exist_ok=True)
    suffix = "" if kind is AnswerKind.TOKEN else " TXT"
    (folder / kind).write_text("".join(f"{row[0]}{suffix}\n" for row in rows))
    return folder


def wait_for_answer(address):
    request = f"GET {CHALLENGE_PATH}{token(0)} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode()
    deadline = time.monotonic() + 60
    while True:
        try:
            assert b" 200 " in asyncio.run(exchange(address, request))
            return
        except ConnectionError:
            assert time.monotonic() < deadline, f"Nothing answers at {address}"
            time.sleep(0.005)


@contextmanager
def running(command, port):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for_answer(f"127.0.0.1:{port}")
            yield process
        finally:
            process.kill()


def peak_mib(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_start(start, repeats=5):
    """Median seconds until it answers, seconds of CPU, and MiB."""
    samples = []
    for _ in range(repeats):
        began = time.monotonic()
        with start() as process:
            samples.append((time.monotonic() - began, cpu_seconds(process), peak_mib(process)))
    return [statistics.median(column) for column in zip(*samples, strict=True)]


@contextmanager
def serve(folder, *flags):
    with Process(folder, *flags) as server:
        wait_for_answer(server.http_address)
        yield server.process


def respond():
    port = free_port()
    flags = ["--listen-host=127.0.0.1", f"--listen-port={port}", f"--domain={HOST}"]
    return running([PROGRAM, "respond", *flags, f"--token={token(0)}", "--key=k"], port)


def load(address, process, folder, seconds, known=True):
    """Requests a second, and requests for each second of the server's CPU."""
    script = folder / "requests.lua"
    seed, tokens = random.getrandbits(30), folder / "tokens"
    script.write_text(REQUESTS.format(seed=seed, tokens=tokens, path=CHALLENGE_PATH, host=HOST))
    before = cpu_seconds(process)
    wrk = ["wrk", "-t1", "-c32", f"-d{seconds}s", "-s", script, f"http://{address}"]
    report = subprocess.run(wrk, capture_output=True, text=True, check=True).stdout
    assert ("Non-2xx" not in report) == known, report
    requests = int(re.search(r"(\d+) requests in", report)[1])
    rate = float(re.search(r"Requests/sec:\s+(\S+)", report)[1])
    return rate, requests / (cpu_seconds(process) - before)


def load_dns(server, queries, seconds, rcode):
    """Queries a second with the server on one core, and for each second of its CPU."""
    os.sched_setaffinity(server.process.pid, [min(os.sched_getaffinity(0))])
    host, port = server.dns_address.split(":")
    before = cpu_seconds(server.process)
    dnsperf = ["dnsperf", "-e", "-s", host, "-p", port, "-d", queries, "-l", str(seconds)]
    report = subprocess.run(dnsperf, capture_output=True, text=True, check=True).stdout
    assert re.search(rf"Response codes: +{rcode} \d+ \(100.00%\)", report), report
    rate = float(re.search(r"Queries per second:\s+(\S+)", report)[1])
    return rate, rate * seconds / (cpu_seconds(server.process) - before)


def measure_dns(folder, postgres, seconds):
    rates = {}
    for store, url in {"SQLite": None, "PostgreSQL": postgres.new_database()}.items():
        here = fill(folder / store, MANY, url, AnswerKind.TXT)
        (here / "config.toml").write_text((f'store = "{url}"' if url else "") + builtin_zone())
        with Process(here, "--config=config.toml") as server:
            rates[store] = load_dns(server, here / AnswerKind.TXT, seconds, "NOERROR")
    return rates


def measure_floods(folder, postgres, seconds):
    """For unknown tokens and names: requests a second, and the database's transactions a second."""
    url, floods = postgres.new_database(), {}
    folder.mkdir()
    (folder / "config.toml").write_text(f'store = "{url}"' + builtin_zone())
    (folder / "names").write_text("".join(f"n{n}.{BUILTIN_ZONE} TXT\n" for n in range(MANY)))
    (folder / "tokens").write_text("\n".join(map(token, range(MANY))))
    count = f"SELECT xact_commit FROM pg_stat_database WHERE datname = '{url.rpartition('/')[2]}'"
    for what in ("tokens", "names"):
        before = int(postgres.sql(count))
        with Process(folder, "--config=config.toml") as server:
            if what == "tokens":
                rate, _ = load(server.http_address, server.process, folder, seconds, known=False)
            else:
                rate, _ = load_dns(server, folder / "names", seconds, "NXDOMAIN")
        # A connection reports its counts as it ends.
        time.sleep(1)
        floods[what] = rate, (int(postgres.sql(count)) - before) / seconds
    return floods


def measure_rates(folder, one, many, url, rounds, seconds):
    challenges = folder / CHALLENGE_PATH.strip("/")
    challenges.mkdir(parents=True)
    (challenges / token(0)).write_text(f"{token(0)}.{THUMBPRINT}")
    bare_port, nginx_port = free_port(), free_port()
    (folder / "nginx.conf").write_text(NGINX.format(port=nginx_port))
    nginx = [shutil.which("nginx") or "/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf"]
    with ExitStack() as stack:
        bare = stack.enter_context(running([sys.executable, "-c", BARE, str(bare_port)], bare_port))
        static = stack.enter_context(running([*nginx, "-e", "stderr"], nginx_port))
        small = stack.enter_context(Process(one))
        # The zone is there for the peak of memory.
        large = stack.enter_context(Process(many, "--config=zone.toml"))
        shared = stack.enter_context(Process(many, f"--store={url}"))
        # With each server, the folder whose tokens it is asked for.
        servers = {
            BARE_ONE: (f"127.0.0.1:{bare_port}", bare, one),
            SERVE_ONE: (small.http_address, small.process, one),
            SERVE_MANY: (large.http_address, large.process, one),
            SERVE_RANDOM: (large.http_address, large.process, many),
            SHARED_RANDOM: (shared.http_address, shared.process, many),
            BARE_RANDOM: (f"127.0.0.1:{bare_port}", bare, many),
            "nginx, a static file": (f"127.0.0.1:{nginx_port}", static, one),
        }
        samples = {name: [] for name in servers}
        for _ in range(rounds):
            for name, server in servers.items():
                samples[name].append(load(*server, seconds))
        return samples, peak_mib(large.process)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=1, help="for each server in each round")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, Postgres() as postgres:
        folder = Path(temporary)
        one, many = fill(folder / "one", 1), fill(folder / "many", MANY)
        fill(many, MANY, url := postgres.new_database())
        (many / "zone.toml").write_text(ZONE)
        # An install has bytecode, which a checkout may lack. The first start of each writes it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        starts = {
            "serve": measure_start(lambda: serve(one)),
            SERVE_MANY: measure_start(lambda: serve(many)),
            "  and an rfc2136 zone": measure_start(lambda: serve(many, "--config=zone.toml")),
        }
        pod = measure_start(respond)
        samples, loaded_mib = measure_rates(folder, one, many, url, options.rounds, options.seconds)
        dns_rates = measure_dns(folder, postgres, 5 * options.seconds)
        floods = measure_floods(folder / "floods", postgres, 5 * options.seconds)

    print(f"{'':24}{'ready, s':>12}{'CPU, s':>12}{'MiB':>12}")
    for name, (ready, cpu, mib) in (starts | {"respond": pod}).items():
        print(f"{name:24}{ready:12.2f}{cpu:12.2f}{mib:12.1f}")

    print(f"\n{'':24}{'requests/s':>12}{'of bare':>12}{'per CPU s':>12}{'of bare':>12}")
    shares = {}
    for name, rounds in samples.items():
        bare = BARE_RANDOM if name in (SERVE_RANDOM, SHARED_RANDOM) else BARE_ONE
        pairs = list(zip(rounds, samples[bare], strict=True))
        rate, per_cpu = (statistics.median(ours[i] for ours in rounds) for i in (0, 1))
        share, cpu_share = (statistics.median(a[i] / b[i] for a, b in pairs) for i in (0, 1))
        print(f"{name:24}{rate:12,.0f}{share:12.0%}{per_cpu:12,.0f}{cpu_share:12.0%}")
        shares[name] = share

    print(f"\nPeak memory with {MANY:,} tokens and a zone: {loaded_mib:.0f} MiB")
    for store, (rate, per_cpu) in dns_rates.items():
        print(f"DNS, {MANY:,} values, {store}: {rate:,.0f} queries/s, {per_cpu:,.0f} per CPU s")
    for what, (rate, reads) in floods.items():
        print(f"Unknown {what}: {rate:,.0f} requests/s, {reads:.0f} database transactions/s")

    targets = {
        "serve is ready in under 1 s": starts["serve"][0] < 1,
        "serve starts in under 60 MiB": starts["serve"][2] < 60,
        "respond stays under 40 MiB": pod[2] < 40,
        "serve has at least 85% of the bare rate": shares[SERVE_ONE] >= 0.85,
        f"also with {MANY:,} tokens": shares[SERVE_MANY] >= 0.85,
        "also when they are asked for at random": shares[SERVE_RANDOM] >= 0.85,
        "also on PostgreSQL": shares[SHARED_RANDOM] >= 0.85,
        f"{MANY:,} tokens leave the rate within 10%": shares[SERVE_MANY] >= 0.9 * shares[SERVE_ONE],
        "the built-in DNS answers 5,000 queries/s on one core": min(dns_rates.values())[0] >= 5000,
        "a flood reaches the database less than once in 50 requests": all(
            reads < rate / 50 for rate, reads in floods.values()
        ),
    }
    print()
    for target, met in targets.items():
        print(f"{'met   ' if met else 'MISSED'}  {target}")
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()

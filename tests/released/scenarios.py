"""The happy paths, as an issuer drives them, and all that a controller sends meanwhile."""

import asyncio
import hashlib
import json
import re
import time
import zlib
from collections import Counter
from contextlib import asynccontextmanager
from itertools import groupby
from pathlib import Path

import dns.message
import dns.opcode
from dns.rdataclass import NONE

from tests.integration.dns01_tools import ALONE, JOURNAL, QUICK
from tests.integration.pairing.tools import ask, path_to, rule, users_ingress
from tests.lab.audit import Audit
from tests.lab.issuer import Issuer, gateway, http01, rfc2136
from tests.lab.layout import NODE_IP, next_number, spare_address
from tests.lab.proxies import ApiProxy, CaProxy, Request
from tests.lab.tenant import SOLVER_OBJECTS, has_condition
from tests.lab.waiting import eventually

FOLDER = Path(__file__).with_name("controller")
SCENARIOS = ("ingress", "edit-in-place", "gateway", "dns01", "native-http01", "native-dns01")
WRITES = ("create", "update", "patch", "delete")


def recorded(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


class Case:
    """One challenge of a scenario, from its order to its certificate."""

    def __init__(self, scenario, install, nameserver=f"{NODE_IP}:53"):
        self.install, self.tenant = install, install.tenants[0]
        self.native = scenario.startswith("native")
        self.resource = "solverchallenges" if self.native else "challenges"
        self.host = self.tenant.host(f"www{next_number()}")
        self.record = f"_acme-challenge.{self.host}"
        self.site = f"site{next_number()}" if scenario == "edit-in-place" else None
        self.nameserver = nameserver
        if scenario.endswith("dns01"):
            self.solver = rfc2136(nameserver=nameserver)
        elif self.site:
            self.solver = http01(name=self.site, ingressClassName=None)
        else:
            self.solver = gateway() if scenario == "gateway" else http01()

    async def place(self, issuer):
        """Order the name, and make the object that asks for its challenge to be solved."""
        if self.site:
            site = users_ingress(rule(self.host, path_to("web"))) | {
                "metadata": {"name": self.site}
            }
            self.site_spec = (await self.tenant.create(site))["spec"]
        self.order = await issuer.order(self.host, solver=self.solver, create=False)
        self.spec = self.order.challenge["spec"]
        parts = (self.tenant.namespace, self.spec["type"], self.host, self.spec["token"])
        self.key = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:20]
        self.object_name = f"acme-solver-{self.key}"

    async def ask(self):
        if self.native:
            self.asked = await ask(self.tenant, self.order)
        else:
            await self.order.create_challenges()
            self.asked = self.order.challenge
        self.name = self.asked["metadata"]["name"]

    def facts(self):
        """All that differs from one run to the next, but for the solver objects' own values."""
        return {
            "namespace": self.tenant.namespace,
            "install": self.install.namespace,
            "host": self.host,
            "host label": str(zlib.adler32(self.host.encode())),
            "token": self.spec["token"],
            "token label": str(zlib.adler32(self.spec["token"].encode())),
            "answer": self.spec["key"],
            "key": self.key,
            "object name": self.object_name,
            "name": self.name,
            "uid": self.asked["metadata"]["uid"],
            "nameserver": self.nameserver,
        } | ({"site": self.site} if self.site else {})

    async def live(self):
        return await self.tenant.get(self.resource, self.name)

    async def solved(self):
        live = await self.live()
        if self.native:
            return live is None or has_condition(live, "Ready")
        assert live.get("status", {}).get("state") == "valid", live.get("status")
        return True

    async def accept(self):
        async def decided():
            return await self.order.at_ca() != ["pending"]

        await self.order.issuer.account.call(self.spec["url"], {})
        await eventually(decided)

    async def finish(self):
        """The issuer's part once the challenge is solved."""
        if self.native:
            if await self.order.at_ca() == ["pending"]:
                await self.accept()
            await self.tenant.delete(self.resource, self.name)
        await self.order.finalize()

    def races_with_collector(self, verb, resource):
        """Deleting a SolverChallenge sends the garbage collector after its objects too."""
        return self.native and verb == "delete" and resource in SOLVER_OBJECTS

    async def assert_site_is_as_it_was(self):
        if self.site:
            assert (await self.tenant.get("ingresses", self.site))["spec"] == self.site_spec


def translate(value, facts, into):
    """`value`, with each of one run's facts replaced by another run's."""
    swaps = {facts[name]: into[name] for name in facts if name in into}
    choice = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    pattern = rf"(?<![A-Za-z0-9])(?:{choice})(?![A-Za-z0-9])"
    return json.loads(re.sub(pattern, lambda found: swaps[found[0]], json.dumps(value)))


class UpdateTap(asyncio.DatagramProtocol):
    """Stands between the RFC 2136 provider and BIND. `after` is awaited when an update lands."""

    def __init__(self):
        self.requests, self.after, self._tasks = [], None, set()

    async def __aenter__(self):
        host, loop = spare_address(), asyncio.get_running_loop()
        self.address = f"{host}:53"
        self._socket, _ = await loop.create_datagram_endpoint(lambda: self, (host, 53))
        return self

    async def __aexit__(self, *_):
        self._socket.close()

    def datagram_received(self, wire, sender):
        task = asyncio.create_task(self._pass_on(wire, sender))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _pass_on(self, wire, sender):
        message, what = dns.message.from_wire(wire, keyring=False), "query TXT"
        if message.opcode() == dns.opcode.UPDATE:
            (change,) = message.update
            what = "remove TXT" if change.deleting == NONE else f"add TXT for {change.ttl} s"
        self.requests.append(Request(what, "", wire, time.monotonic()))
        # The bytes go on as they came, since they are signed.
        reader, writer = await asyncio.open_connection(NODE_IP, 53)
        writer.write(len(wire).to_bytes(2) + wire)
        reply = await reader.readexactly(int.from_bytes(await reader.readexactly(2)))
        writer.close()
        if self.after and what != "query TXT":
            await self.after(what)
        self._socket.sendto(reply, sender)


class Observer:
    def __init__(self, api, ca, provider):
        self.api, self.ca, self.provider = api, ca, provider

    async def prepare(self, scenario, install, env=None):
        """Start a controller, and return a case that is yet to be asked for."""
        case = Case(scenario, install, self.provider.address)
        issuer = await Issuer.create(case.tenant, case.solver, annotations=QUICK, ca=self.ca.url)
        await case.place(issuer)
        await install.start(ALONE, via=self.api, env=env)
        await install.leader()
        self._audit = Audit()
        return case

    async def run(self, case):
        await case.ask()
        await eventually(case.solved)
        await case.finish()
        await case.install.assert_nothing_left(keep=[case.site])
        await case.assert_site_is_as_it_was()

    def effects(self, case):
        """The writes whose order matters. Solver objects made or deleted together are sorted."""
        requests = [*self.api.seen(), *self.ca.seen(), *self.provider.requests]
        found, phase = [], None
        for request in sorted(requests, key=lambda each: each.time):
            verb, _, resource = request.what.partition(" ")
            if resource == "leases" and verb in ("create", "update"):
                journal = json.loads(request.body)["metadata"]["annotations"][JOURNAL]
                if phase != (phase := json.loads(journal)["phase"]):
                    found.append(f"journal {phase}")
            elif resource.endswith("challenges/status"):
                status = json.loads(request.body).get("status", {})
                if status.get("state") == "valid" or has_condition({"status": status}, "Ready"):
                    found.append("status solved")
            elif case.races_with_collector(verb, resource):
                continue
            elif verb in ("accept", "add", "remove") or (verb in WRITES and resource != "events"):
                found.append(request.what)

        def batch(effect):
            verb, _, resource = effect.partition(" ")
            return verb if resource in SOLVER_OBJECTS and verb != "patch" else effect

        # A write that met a conflict comes again. Doubled creates and accepts show in `counts`.
        return [effect for _, run in groupby(found, batch) for effect in sorted(set(run))]

    def counts(self, case):
        audited = [e for e in self._audit.requests(user=case.install.user) if e.verb != "watch"]
        counts = Counter(
            "API writes" if entry.verb in WRITES else "API reads"
            for entry in audited
            if (entry.ok or entry.verb not in WRITES)
            and not case.races_with_collector(entry.verb, entry.resource)
        )
        counts.update(
            f"create {e.resource}"
            for e in audited
            if e.verb == "create" and e.resource in SOLVER_OBJECTS
        )
        counts.update("CA accepts" if r.what == "accept" else "CA reads" for r in self.ca.seen())
        counts.update(
            "DNS reads" if r.what == "query TXT" else "DNS writes" for r in self.provider.requests
        )
        return dict(sorted(counts.items()))

    def created(self):
        """The solver objects, as they were sent."""
        return {
            resource: json.loads(request.body)
            for resource in SOLVER_OBJECTS
            for request in self.api.seen(f"create {resource}")[:1]
        }


@asynccontextmanager
async def observed():
    async with ApiProxy() as api, CaProxy() as ca, UpdateTap() as provider:
        yield Observer(api, ca, provider)

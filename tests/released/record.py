"""Record what a release sends and leaves, for the tests that hold today's code to it.

    python -m tests.lab run python -m tests.released.record VENV [SCENARIO...]

VENV is a virtual environment that has the release installed.
"""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path

from tests.lab.api import Api
from tests.lab.install import Install
from tests.lab.layout import lab_file
from tests.lab.tenant import Tenant
from tests.released.phases import SETTINGS, note_down, settings_digest
from tests.released.scenarios import FOLDER, SCENARIOS, WRITES, observed

_RUNS = 3
# The happy paths leave most optional fields out, so the release's encoder is given them all.
_EVERY_FIELD = """
from msgspec import inspect, json
from solvers.controller.journal import Journal

def sample(kind):
    match kind:
        case inspect.StructType():
            return kind.cls(**{field.name: sample(field.type) for field in kind.fields})
        case inspect.UnionType():
            return sample(kind.types[0])
        case inspect.EnumType():
            return list(kind.cls)[-1]
        case inspect.VarTupleType():
            return ("192.0.2.1:53",)
        case inspect.AnyType():
            return {"nameserver": "192.0.2.1:53"}
    plain = {"Str": "a.example.test", "Int": 1, "Float": 1.5, "Bool": True}
    return plain[type(kind).__name__.removesuffix("Type")]

print(json.format(json.encode(sample(inspect.type_info(Journal)))).decode())
"""


@asynccontextmanager
async def _prepared(api, scenario, programs):
    tenant = await Tenant(api).open()
    with closing(await Install(api, lab_file("log")).open(tenant)) as install:
        async with observed() as observer:
            env = {"PATH": f"{programs}:{os.environ['PATH']}"}
            yield observer, await observer.prepare(scenario, install, env)
    await tenant.empty()


async def _requests(api, scenario, programs):
    orders, most = [], {}
    for _ in range(_RUNS):
        async with _prepared(api, scenario, programs) as (observer, case):
            await observer.run(case)
            orders.append(observer.effects(case))
            most |= {what: max(n, most.get(what, 0)) for what, n in observer.counts(case).items()}
    assert all(order == orders[0] for order in orders), orders
    return {"effects": orders[0], "most": most}


async def _phases(api, scenario, programs):
    phases, one_at_a_time = [], asyncio.Lock()
    async with _prepared(api, scenario, programs) as (observer, case):

        async def note(what):
            accepted = await case.order.at_ca() != ["pending"] or what == "accept"
            phase = await note_down(case, accepted)
            if not phases or phases[-1] | {"after": what} != phase | {"after": what}:
                phases.append({"after": what} | phase)

        async def forward_and_note(request, forward):
            async with one_at_a_time:
                reply = await forward()
                await note(request.what)
                return reply

        for verb in WRITES:
            observer.api.on(f"{verb} *", forward_and_note, times=None)
        observer.ca.on("accept", forward_and_note, times=None)
        observer.provider.after = note
        await observer.run(case)
        created = observer.created()
    for sent in created.values():
        assert settings_digest(sent) == sent["metadata"]["annotations"][SETTINGS]
    return {"facts": case.facts(), "created": created, "phases": phases}


async def _record(programs, scenarios):
    FOLDER.mkdir(exist_ok=True)
    journal = subprocess.check_output([programs / "python", "-P", "-c", _EVERY_FIELD])
    (FOLDER / "every-field.json").write_bytes(journal)
    async with Api() as api:
        for scenario in scenarios:
            found = await _requests(api, scenario, programs) | await _phases(
                api, scenario, programs
            )
            (FOLDER / f"{scenario}.json").write_text(json.dumps(found, indent=1) + "\n")
            print(scenario, found["effects"], found["most"], len(found["phases"]), flush=True)


if __name__ == "__main__":
    asyncio.run(_record(Path(sys.argv[1]).absolute() / "bin", sys.argv[2:] or SCENARIOS))

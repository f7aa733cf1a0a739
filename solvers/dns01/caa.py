"""Finds the CAA records that govern a name."""

from dns.rdatatype import CAA

from solvers.dns01.view import View
from solvers.model.dns_names import parent
from solvers.rules.caa import Property


async def find_policy(view: View, name: str) -> tuple[str, list[Property]]:
    """The closest name that has any, and its records. Raises `Fault`."""
    while name:
        reply = await view.resolve(name, CAA)
        records = [each for rrset in reply.answer if rrset.rdtype == CAA for each in rrset]
        if records:
            return name, [
                Property(r.flags, r.tag.decode("latin-1").lower(), r.value.decode("latin-1"))
                for r in records
            ]
        name = parent(name)
    return "", []

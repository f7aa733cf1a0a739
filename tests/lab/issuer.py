"""An issuer that does cert-manager's part around a solver, against the lab's Pebble.

    issuer = await Issuer.create(tenant, http01())     # account, its Secret, an Issuer with status
    order = await issuer.order(*tenant.hosts(3))       # an Order and its Challenges
    certificate = await order.issued()                 # valid, finalized, Challenges deleted

Names may be wildcards (with a DNS-01 solver) or IP addresses. `order(..., create=False)` leaves
`order.challenges` as unsent objects, to be edited and passed to `tenant.create`.
"""

import asyncio
import base64
import hashlib
import json
import zlib
from dataclasses import dataclass
from functools import cached_property

import josepy
from acme import client, messages
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from tests.lab import pki
from tests.lab.api import b64, owner_reference
from tests.lab.layout import CA_URL, GATEWAY, INGRESS_CLASS, NODE_IP, lab_file, next_number
from tests.lab.light_pod import timestamp
from tests.lab.waiting import eventually
from tests.lab.zones import KEY_NAME, Zones

USER_AGENT = "lab-issuer"
_FAILED = ("invalid", "expired", "errored")


def http01(**ingress):
    """An Ingress solver through Traefik. Keywords add fields, or with None take them out."""
    fields = {"ingressClassName": INGRESS_CLASS, "serviceType": "ClusterIP"} | ingress
    return {
        "http01": {"ingress": {key: value for key, value in fields.items() if value is not None}}
    }


def gateway(**route):
    fields = {"parentRefs": [GATEWAY], "serviceType": "ClusterIP"} | route
    return {"http01": {"gatewayHTTPRoute": fields}}


def rfc2136(**fields):
    """A solver for the lab's BIND. `Issuer.create` makes the Secret `tsig` that it names."""
    defaults = {
        "nameserver": f"{NODE_IP}:53",
        "tsigAlgorithm": "HMACSHA256",
        "tsigKeyName": KEY_NAME,
        "tsigSecretSecretRef": {"name": "tsig", "key": "secret"},
    }
    return {"dns01": {"rfc2136": defaults | fields}}


def _directory_of(ca):
    return ca if ca.endswith("/directory") else f"{ca}/dir"


def _base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


@dataclass
class _Payload:
    """JSON in the form that the library signs."""

    fields: dict

    def json_dumps(self, **options):
        return json.dumps(self.fields, **options)


class Account:
    """An ACME account. Its calls block, and return the CA's JSON as it came."""

    def __init__(self, directory_url, key=None):
        self.key = key or rsa.generate_private_key(65537, 2048)
        if isinstance(self.key, rsa.RSAPrivateKey):
            jwk, algorithm = josepy.JWKRSA(key=self.key), josepy.RS256
        else:
            algorithm = {256: josepy.ES256, 384: josepy.ES384, 521: josepy.ES512}[self.key.key_size]
            jwk = josepy.JWKEC(key=self.key)
        self.thumbprint = _base64url(jwk.thumbprint())
        self._network = client.ClientNetwork(
            jwk, alg=algorithm, verify_ssl=str(lab_file("ca.crt")), user_agent=USER_AGENT
        )
        self.directory = self._network.get(directory_url).json()
        reply = self.post(self.directory["newAccount"], {"termsOfServiceAgreed": True})
        self.url = reply.headers["Location"]
        self._network.account = {"uri": self.url}

    def post(self, url, payload=None):
        """A signed request. With no payload it is a read."""
        body = None if payload is None else _Payload(payload)
        # Pebble refuses good nonces now and then, and the library retries only once.
        for attempts_left in reversed(range(8)):
            try:
                return self._network.post(url, body, new_nonce_url=self.directory["newNonce"])
            except messages.Error as error:
                if error.code != "badNonce" or not attempts_left:
                    raise
        raise AssertionError("unreachable")

    async def call(self, url, payload=None):
        return await asyncio.to_thread(self.post, url, payload)


@dataclass
class Issuer:
    tenant: object
    account: Account
    solver: dict
    kind: str
    name: str

    @classmethod
    async def create(
        cls,
        tenant,
        solver=None,
        *,
        name=None,
        annotations=None,
        ca=CA_URL,
        key=None,
        secrets_in=None,
    ):
        """With `secrets_in`, the namespace for its Secrets, it is a ClusterIssuer.

        `ca` may be a CaProxy's url or a Vault's directory; `key` a private key of `cryptography`,
        RSA by default.
        """
        account = await asyncio.to_thread(Account, _directory_of(ca), key)
        kind = "ClusterIssuer" if secrets_in else "Issuer"
        issuer = cls(tenant, account, solver or http01(), kind, name or f"ca-{next_number()}")
        await tenant.secret(issuer.secret_name, {"tls.key": pki.key_pem(account.key)}, secrets_in)
        if "rfc2136" in issuer.solver.get("dns01", {}):
            await tenant.secret("tsig", {"secret": Zones().secret}, secrets_in)
        ready = {
            "type": "Ready",
            "status": "True",
            "reason": "ACMEAccountRegistered",
            "message": "The ACME account is registered",
            "observedGeneration": 1,
            "lastTransitionTime": timestamp(),
        }
        await tenant.create(
            {
                "kind": kind,
                "metadata": {"name": issuer.name, "annotations": annotations or {}},
                "spec": issuer_spec(issuer.solver, issuer.secret_name, ca),
                "status": {"acme": {"uri": account.url}, "conditions": [ready]},
            }
        )
        return issuer

    @property
    def secret_name(self):
        return f"{self.name}-account"

    @property
    def reference(self):
        return {"name": self.name} | ({} if self.kind == "Issuer" else {"kind": self.kind})

    async def patch(self, patch):
        return await self.tenant.patch(f"{self.kind.lower()}s", self.name, patch)

    async def order(self, *names, solver=None, tenant=None, create=True):
        """Order these names, by default one of the tenant's own."""
        tenant = tenant or self.tenant
        order = Order(self, tenant, names or (tenant.host(f"www{next_number()}"),))
        await order.place(solver or self.solver)
        if create:
            await order.create_challenges()
        return order


def issuer_spec(solver, account_secret, ca=CA_URL):
    acme = {
        "server": _directory_of(ca),
        "caBundle": b64(pki.ca_pem()),
        "privateKeySecretRef": {"name": account_secret},
        "solvers": [solver],
    }
    return {"acme": acme}


class Order:
    """`challenges` are the Challenge objects as made, in the order of `names`."""

    def __init__(self, issuer, tenant, names):
        self.issuer, self.tenant, self.names = issuer, tenant, list(names)
        self.name = f"order-{next_number()}"
        self.challenges = []
        self._call = issuer.account.call

    @property
    def challenge(self):
        (only,) = self.challenges
        return only

    @cached_property
    def _request(self):
        builder = x509.CertificateSigningRequestBuilder(x509.Name([]))
        builder = builder.add_extension(pki.alternative_names(self.names), False)
        return builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())

    async def place(self, solver):
        addresses = [name for name in self.names if pki.is_address(name)]
        identifiers = [{"type": "ip" if n in addresses else "dns", "value": n} for n in self.names]
        reply = await self._call(
            self.issuer.account.directory["newOrder"], {"identifiers": identifiers}
        )
        self.url, placed = reply.headers["Location"], reply.json()
        self._finalize_url = placed["finalize"]
        by_name = {}
        for url in placed["authorizations"]:
            found = (await self._call(url)).json()
            if found["status"] == "valid":
                # Pebble reuses one authorization in a hundred even when told not to.
                await self._call(url, {"status": "deactivated"})
                await self.place(solver)
                return
            name, wildcard = found["identifier"]["value"], found.get("wildcard", False)
            offers = [
                {key: c[key] for key in ("token", "type", "url")} for c in found["challenges"]
            ]
            by_name["*." * wildcard + name] = {
                "url": url,
                "identifier": name,
                "wildcard": wildcard,
                "initialState": found["status"],
                "challenges": offers,
            }
        authorizations = [by_name[name.lower()] for name in self.names]
        spec = {
            "dnsNames": [name for name in self.names if name not in addresses],
            "issuerRef": self.issuer.reference,
            "request": b64(self._request.public_bytes(serialization.Encoding.PEM)),
        } | ({"ipAddresses": addresses} if addresses else {})
        status = {
            "state": "pending",
            "url": self.url,
            "finalizeURL": self._finalize_url,
            "authorizations": authorizations,
        }
        owner = await self.tenant.create(
            {"kind": "Order", "metadata": {"name": self.name}, "spec": spec, "status": status}
        )
        self.challenges = [self._challenge(owner, each, solver) for each in authorizations]

    def _challenge(self, owner, authorization, solver):
        kind = "DNS-01" if "dns01" in solver else "HTTP-01"
        offer = next(each for each in authorization["challenges"] if each["type"] == kind.lower())
        key = f"{offer['token']}.{self.issuer.account.thumbprint}"
        return {
            "kind": "Challenge",
            "metadata": {
                "name": f"{self.name}-{zlib.crc32(offer['url'].encode())}",
                "ownerReferences": [owner_reference(owner)],
            },
            "spec": {
                "type": kind,
                "dnsName": authorization["identifier"],
                "wildcard": authorization["wildcard"],
                "authorizationURL": authorization["url"],
                "url": offer["url"],
                "token": offer["token"],
                "key": key
                if kind == "HTTP-01"
                else _base64url(hashlib.sha256(key.encode()).digest()),
                "issuerRef": self.issuer.reference,
                "solver": solver,
            },
        }

    async def create_challenges(self):
        self.challenges = [
            await self.tenant.create(each, "cert-manager-orders") for each in self.challenges
        ]

    async def statuses(self):
        """Each Challenge's status now; empty if it has none or is gone."""
        live = {c["metadata"]["name"]: c for c in await self.tenant.list("challenges")}
        return [live.get(c["metadata"]["name"], {}).get("status", {}) for c in self.challenges]

    async def status(self):
        (only,) = await self.statuses()
        return only

    async def reason(self, text, timeout=90):
        """Wait until some Challenge's reason holds this text, and return the whole reason."""

        async def matching():
            reasons = [status.get("reason", "") for status in await self.statuses()]
            assert any(text in reason for reason in reasons), reasons
            return next(reason for reason in reasons if text in reason)

        return await eventually(matching, timeout, what=f"a reason with {text!r}")

    async def final(self, timeout=120):
        """Wait until all the Challenges are valid or one has failed, and return their states."""

        async def states():
            statuses = await self.statuses()
            found = [status.get("state") for status in statuses]
            assert {*found} == {"valid"} or {*found} & {*_FAILED}, statuses[:12]
            return found

        return await eventually(states, timeout, what="the Challenges to end")

    async def valid(self, timeout=120):
        assert {*await self.final(timeout)} == {"valid"}, await self.statuses()

    async def at_ca(self):
        """Each authorization's status, as the CA has it."""
        urls = [each["spec"]["authorizationURL"] for each in self.challenges]
        return [(await self._call(url)).json()["status"] for url in urls]

    async def finalize(self):
        """Get the certificate, which the CA gives only if it has validated every name."""
        csr = _base64url(self._request.public_bytes(serialization.Encoding.DER))
        await self._call(self._finalize_url, {"csr": csr})

        async def certificate_url():
            return (await self._call(self.url)).json().get("certificate")

        chain = (await self._call(await eventually(certificate_url))).content
        status = {"status": {"state": "valid", "certificate": b64(chain)}}
        await self.tenant.patch("orders", self.name, status, subresource="status")
        certificate = x509.load_pem_x509_certificate(chain)
        assert certificate_names(certificate) == sorted(name.lower() for name in self.names)
        return certificate

    async def delete_challenges(self):
        for challenge in self.challenges:
            await self.tenant.delete("challenges", challenge["metadata"]["name"])

    async def issued(self, timeout=120):
        await self.valid(timeout)
        certificate = await self.finalize()
        await self.delete_challenges()
        return certificate


def certificate_names(certificate):
    extension = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    return sorted(str(name.value) for name in extension.value)

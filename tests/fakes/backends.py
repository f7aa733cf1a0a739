"""Route 53, Cloud DNS, acme-dns and RFC 2136 behind one face, each publishing into a BIND zone."""

import json
from contextlib import contextmanager
from dataclasses import dataclass

from tests.fakes.acmedns import FakeAcmeDns
from tests.fakes.clouddns import FakeCloudDns
from tests.fakes.route53 import FakeRoute53

PROVIDERS = ("route53", "clouddns", "acmedns", "rfc2136")
DELETING = ("route53", "clouddns", "rfc2136")


@dataclass
class Backend:
    """`settings` refer to the key `key` of the Secret `name`, whose value is `secret`."""

    name: str
    field: str
    settings: dict
    secret: str
    bind: object
    fake: object = None
    zone: object = None
    account: dict | None = None

    @property
    def solver(self):
        return {"dns01": {self.field: self.settings}}

    @property
    def endpoints(self):
        return getattr(self.fake, "endpoints", {})

    @property
    def flags(self):
        return [f"--provider-endpoint={name}={url}" for name, url in self.endpoints.items()]

    def prepare(self, domain):
        """Do what the user must do first, and return the name that will hold the values."""
        name = f"_acme-challenge.{domain}"
        if not self.account:
            return name
        self.bind.add(name, "CNAME", self.account["fulldomain"] + ".")
        return self.account["fulldomain"]

    def seed(self, name, ttl):
        """Put someone else's values at a name, one of them made of two strings."""
        data = ['"foreign"', '"in two" "strings"']
        if self.zone:
            self.fake.seed(self.zone, name, data, ttl)
        else:
            self.bind.add(name, "TXT", *data, ttl=ttl)

    def lose(self, name):
        """Make the values at a name vanish, by someone else's hand."""
        if self.name == "route53":
            self.fake.apply(self.zone, [("DELETE", one) for one in self.zone.at(name)])
        elif self.name == "clouddns":
            self.fake.seed(self.zone, name, [])
        elif self.name == "acmedns":
            for slot in self.fake._slots[name]:
                slot.value, slot.written = "", 0
            self.bind.delete(name)
        else:
            self.bind.delete(name)


@contextmanager
def backend(name, bind, zone):
    reference = {"name": name, "key": "key"}
    if name == "route53":
        with FakeRoute53(bind) as fake:
            settings = {"accessKeyID": fake.access_key_id, "secretAccessKeySecretRef": reference}
            secret = fake.secret_access_key
            yield Backend(name, name, settings, secret, bind, fake, fake.add_zone(zone))
    elif name == "clouddns":
        with FakeCloudDns(bind) as fake:
            settings = {"project": fake.project, "serviceAccountSecretRef": reference}
            yield Backend(
                name, "cloudDNS", settings, fake.key_json, bind, fake, fake.add_zone(zone)
            )
    elif name == "acmedns":
        with FakeAcmeDns(bind, f"auth.{zone}") as fake:
            settings, account = {"host": fake.url, "accountSecretRef": reference}, fake.register()
            secret = json.dumps({zone: account})
            yield Backend(name, "acmeDNS", settings, secret, bind, fake, account=account)
    else:
        settings = {
            "nameserver": bind.address,
            "tsigKeyName": bind.key.name,
            "tsigAlgorithm": "HMACSHA256",
            "tsigSecretSecretRef": reference,
        }
        yield Backend(name, name, settings, bind.key.secret, bind)

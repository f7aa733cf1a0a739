"""A blocking plugin with only the two required methods. It can be told to misbehave."""

import threading
import uuid

import dns.query
import dns.tsig
import dns.update

from providers import Config, Provider, Secret


class SampleConfig(Config):
    server: str
    api_key: Secret
    fault: str = ""


class Sample(Provider[SampleConfig]):
    def add(self, zone, records):
        if self.config.fault == "hang":
            threading.Event().wait()
        if self.config.fault == "raise":
            raise RuntimeError(f"key {self.config.api_key.reveal()} failed, see {uuid.uuid4()}")
        for record in records:
            self._send(zone, "add", f"{record.name}.", record.ttl, "TXT", f'"{record.value}"')

    def remove(self, zone, records):
        for record in records:
            self._send(zone, "delete", f"{record.name}.", "TXT", f'"{record.value}"')

    def _send(self, zone, action, *record):
        key = dns.tsig.Key("lab", self.config.api_key.reveal())
        update = dns.update.UpdateMessage(zone, keyring=key)
        getattr(update, action)(*record)
        dns.query.tcp(update, self.config.server, timeout=20)

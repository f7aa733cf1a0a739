"""A real Vault at a spare address of the lab, with a root CA that speaks ACME.

    async with Vault(tmp_path, resolver) as vault:
        issuer = await new_issuer(ca=vault.directory)

Unlike Pebble it validates in the background, and tries again by itself after a miss.
"""

import json
import re

import aiohttp

from tests.lab import pki, tools
from tests.lab.layout import spare_address
from tests.lab.processes import Process
from tests.lab.waiting import eventually

ROOT_NAME = "Vault's root for tests"


class Vault:
    def __init__(self, folder, resolver):
        """`resolver` is the HOST:PORT that it looks names up at."""
        self._folder, self._resolver = folder, resolver
        self._host = spare_address()
        self._api = f"https://{self._host}:8200/v1"
        self._token = ""
        self.directory = f"{self._api}/pki/acme/directory"

    async def __aenter__(self):
        certificate, key = pki.issue(f"vault-{self._host}", [self._host])
        listener = {"address": f"{self._host}:8200", "tls_cert_file": str(certificate)}
        settings = {
            "storage": {"inmem": {}},
            "listener": {"tcp": listener | {"tls_key_file": str(key)}},
            "disable_mlock": True,
            "log_level": "error",
        }
        config = self._folder / "vault.json"
        config.write_text(json.dumps(settings))
        command = [tools.VAULT.bin / "vault", "server", f"-config={config}"]
        self.process = Process(command, self._folder / "vault.log")
        try:
            await self._set_up()
        except BaseException:
            self.process.kill()
            raise
        return self

    async def __aexit__(self, *_):
        self.process.kill()

    async def _set_up(self):
        async def initialized():
            self.process.check_running()
            return await self._write("sys/init", secret_shares=1, secret_threshold=1)

        made = await eventually(initialized, retry_on=aiohttp.ClientConnectorError)
        self._token, (self._unseal_key,) = made["root_token"], made["keys"]
        await self.unseal()
        await self._write("sys/mounts/pki", type="pki")
        await self._write(
            "sys/mounts/pki/tune", allowed_response_headers=["Replay-Nonce", "Link", "Location"]
        )
        await self._write(
            "pki/root/generate/internal", common_name=ROOT_NAME, key_type="ec", ttl="720h"
        )
        await self._write("pki/config/cluster", path=f"{self._api}/pki")
        await self._write(
            "pki/config/acme", enabled=True, dns_resolver=self._resolver, max_ttl="24h"
        )

    async def seal(self):
        await self._write("sys/seal")

    async def unseal(self):
        await self._write("sys/unseal", key=self._unseal_key)

    def misses(self):
        """The validations that failed, though a later try may have made up for them."""
        return re.findall(r"ACME validation failed.*error validating.*", self.process.log)

    async def _write(self, path, /, **fields):
        async with (
            aiohttp.ClientSession(headers={"X-Vault-Token": self._token}) as http,
            http.post(f"{self._api}/{path}", json=fields, ssl=pki.client_context()) as reply,
        ):
            assert reply.ok, await reply.text()
            return await reply.json(content_type=None)

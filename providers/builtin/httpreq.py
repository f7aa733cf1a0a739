"""lego's `httpreq` protocol, which `acme-solver serve` speaks too."""

import base64
from collections.abc import Sequence

from providers.api import Config, Context, Secret, SecretOrPlain, TxtRecord
from providers.errors import ConfigError
from providers.rest import RestProvider, base_url


class HttpReqConfig(Config):
    endpoint: str
    username: SecretOrPlain | None = None
    password: Secret | None = None

    def __post_init__(self) -> None:
        if bool(self.username) != bool(self.password):
            raise ConfigError("Set both username and password, or neither.")


class HttpReq(RestProvider[HttpReqConfig]):
    """Any server that takes lego's httpreq calls, such as `acme-solver serve`."""

    service = "The httpreq server"

    def __init__(self, config: HttpReqConfig, context: Context) -> None:
        super().__init__(config, context)
        self._url, self._headers = base_url("endpoint", config.endpoint), {}
        if config.username and config.password:
            pair = f"{config.username.reveal()}:{config.password.reveal()}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"

    async def add(self, zone: str, records: Sequence[TxtRecord]) -> None:
        await self._post("present", records)

    async def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        await self._post("cleanup", records)

    async def _post(self, action: str, records: Sequence[TxtRecord]) -> None:
        for record in records:
            await self.call(
                "POST",
                self._url / action,
                headers=self._headers,
                json={"fqdn": f"{record.name}.", "value": record.value},
                grant=f"Check username and password, and that they may prove {record.name}.",
            )

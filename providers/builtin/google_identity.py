"""The Google identity of the process, fetched with no call that its token does not need."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import google.auth
import msgspec
import requests
from google.auth.credentials import Credentials, with_scopes_if_required
from google.auth.exceptions import DefaultCredentialsError, RefreshError

# By address, as Google's Go client asks it: a pod with its own dnsConfig cannot resolve the name.
_METADATA_ADDRESS = "169.254.169.254"
# To connect and to read. The server is on the node, but may have to ask Google for the token.
_METADATA_TIMEOUTS = (3, 15)


class _AccessToken(msgspec.Struct):
    access_token: str
    expires_in: int


class _MetadataCredentials(Credentials):
    """The library's own go by name and through the proxy, and also ask for the project."""

    def __init__(self, scopes: tuple[str, ...]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._scopes = scopes

    def refresh(self, request: object) -> None:
        host = os.environ.get("GCE_METADATA_HOST") or _METADATA_ADDRESS
        with requests.Session() as session:
            session.trust_env = False
            try:
                reply = session.get(
                    f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token",
                    params={"scopes": ",".join(self._scopes)},
                    headers={"Metadata-Flavor": "Google"},
                    timeout=_METADATA_TIMEOUTS,
                    allow_redirects=False,
                )
            except requests.ConnectionError:
                raise DefaultCredentialsError from None
        if reply.headers.get("Metadata-Flavor") != "Google":
            raise DefaultCredentialsError
        if reply.status_code != 200:
            cause = f"the metadata server answered HTTP {reply.status_code}: {reply.text}"
            raise RefreshError(cause, retryable=reply.status_code >= 500)  # type: ignore[no-untyped-call]
        granted = msgspec.json.decode(reply.content, type=_AccessToken)
        self.token = granted.access_token
        self.expiry = datetime.now(UTC).replace(tzinfo=None) + timedelta(seconds=granted.expires_in)


def ambient_credentials(scopes: tuple[str, ...]) -> Any:
    """From the places where Google's libraries look, in their order."""
    gcloud = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")  # noqa: PTH111
    if (
        os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        or os.environ.get("NO_GCE_CHECK") == "true"
        or os.access(Path(gcloud, "application_default_credentials.json"), os.R_OK)
    ):
        # Given scopes, it would look up a federated identity's project, which takes a permission.
        return with_scopes_if_required(google.auth.default()[0], scopes)  # type: ignore[no-untyped-call]
    return _MetadataCredentials(scopes)

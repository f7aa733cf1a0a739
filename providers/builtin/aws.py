"""AWS identities: static keys, the process's own, a role on top of either, or a web identity."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import boto3
import botocore.session
from botocore import exceptions
from botocore.config import Config as SdkConfig
from botocore.httpsession import URLLib3Session

from providers.api import Context, Secret
from providers.errors import (
    AmbientCredentialsDenied,
    CredentialsRefused,
    ProviderError,
    ProviderTimeout,
    RecordRejected,
    Throttled,
    ZoneNotFound,
)
from providers.net.proxies import proxy_for
from providers.redact import excerpt
from providers.unreachable import unreachable

if TYPE_CHECKING:
    from mypy_boto3_route53 import Route53Client

_SESSION_NAME = "acme-solver"
_ROLE_SECONDS = 3600
_RENEW_AFTER_SECONDS = 2700
# Partitions share no identities, so only the STS of a role's own partition knows it.
_PARTITION_REGIONS = {
    "aws-cn": "cn-northwest-1",
    "aws-eusc": "eusc-de-east-1",
    "aws-iso": "us-iso-east-1",
    "aws-iso-b": "us-isob-east-1",
    "aws-iso-e": "eu-isoe-west-1",
    "aws-iso-f": "us-isof-south-1",
    "aws-us-gov": "us-gov-west-1",
}
# The SDK's retries would sleep in a thread, unseen by the caller's pacing.
_SDK_CONFIG = SdkConfig(
    retries={"mode": "standard", "total_max_attempts": 1},
    connect_timeout=5,
    read_timeout=15,
    user_agent_extra="acme-solver",
)
_UNSIGNED = _SDK_CONFIG.merge(SdkConfig(signature_version=botocore.UNSIGNED))
_THROTTLED = {"Throttling", "ThrottlingException", "PriorRequestNotComplete"}
_DENIED = {
    "AccessDenied",
    "AccessDeniedException",
    "ExpiredTokenException",
    "IDPRejectedClaim",
    "InvalidIdentityToken",
}
# AWS's own text for a bad signature can quote the signed headers, session token included.
_BAD_CREDENTIALS = {
    "InvalidClientTokenId": "AWS does not know the access key ID, or not in this partition",
    "SignatureDoesNotMatch": "the secret access key does not match, or this host's clock is wrong",
    "IncompleteSignature": "the access key ID is malformed",
    "ExpiredToken": "the session has expired",
}
# The SDK names each new session of the process after the time, which would change the status.
_SESSION_IN_ARN = re.compile(r"(:assumed-role/[^/\s]+)/\S+")

# A session takes megabytes and is not thread-safe. Clients are.
_sessions_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class WebIdentity:
    service_account: str
    audiences: tuple[str, ...]


class AwsIdentity:
    """Hands out a Route 53 client, and renews it before an assumed role runs out."""

    def __init__(
        self,
        source: WebIdentity | tuple[Secret, Secret] | None,
        role: str,
        region: str,
        context: Context,
    ) -> None:
        if source is None and not context.allow_ambient_credentials:
            raise AmbientCredentialsDenied(
                "route53 has no credentials, and this issuer may not use the controller's AWS "
                "identity. Set access keys, or role with auth.kubernetes.serviceAccountRef; or "
                "use a ClusterIssuer, or run with --issuer-ambient-credentials."
            )
        self._source, self._role, self._context = source, role, context
        inherited = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        partition = role.split(":")[1] if role else "aws"
        chosen = (inherited or region) if source is None else (region or inherited)
        self.region = chosen or _PARTITION_REGIONS.get(partition, "us-east-1")
        self._lock = threading.Lock()
        self._client: Route53Client | None = None
        self._renew_at = 0.0

    def client(self) -> "Route53Client":
        with self._lock:
            if self._client is None or (self._role and time.time() >= self._renew_at):
                self._client = self._assume() if self._role else self._as_source("route53")
                self._renew_at = time.time() + _RENEW_AFTER_SECONDS
            return self._client

    def forget(self) -> None:
        """Start afresh next time: a session can be revoked, and an identity granted late."""
        self._renew_at = 0.0
        if self._source is None:
            self._client = None

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _assume(self) -> Any:
        request = {
            "RoleArn": self._role,
            "RoleSessionName": _SESSION_NAME,
            "DurationSeconds": _ROLE_SECONDS,
        }
        if isinstance(web := self._source, WebIdentity):
            assert self._context.service_account_token
            token = self._context.service_account_token(web.service_account, web.audiences)
            remedy = (
                f"The trust policy of {self._role} must admit ServiceAccount "
                f"{web.service_account} with audience {', '.join(web.audiences)}."
            )
            with explained("sts:AssumeRoleWithWebIdentity", remedy):
                sts = self._connect("sts", config=_UNSIGNED)
                answer = sts.assume_role_with_web_identity(WebIdentityToken=token, **request)
        else:
            remedy = f"The trust policy of {self._role} must admit the caller."
            with explained("sts:AssumeRole", remedy):
                sts = self._as_source("sts")
                answer = sts.assume_role(**request)
        sts.close()
        granted = answer["Credentials"]
        return self._connect(
            "route53",
            aws_access_key_id=granted["AccessKeyId"],
            aws_secret_access_key=granted["SecretAccessKey"],
            aws_session_token=granted["SessionToken"],
        )

    def _as_source(self, service: str) -> Any:
        if isinstance(self._source, tuple):
            key_id, secret = (part.reveal() for part in self._source)
            return self._connect(service, aws_access_key_id=key_id, aws_secret_access_key=secret)
        # A session of its own, so that the shared one never holds an identity to fall back on.
        return self._open(self._own_session(), service, config=_SDK_CONFIG)

    def _own_session(self) -> boto3.Session:
        """The SDK fetches the process's identity with clients that `_open` never sees."""
        core = botocore.session.get_session()
        with _sessions_lock:
            sts = _shared_session().client("sts", self.region, config=_UNSIGNED)
        core.set_default_client_config(_with_proxy(_SDK_CONFIG, proxy_for(sts.meta.endpoint_url)))
        session = boto3.Session(botocore_session=core, region_name=self.region)
        # A proxy would hand out its own host's role, and no setting keeps the SDK from using it.
        fetcher = core.get_component("credential_provider").get_provider("iam-role")._role_fetcher
        fetcher._session = URLLib3Session(timeout=fetcher._timeout)
        return session

    def _connect(self, service: str, config: SdkConfig = _SDK_CONFIG, **keys: str) -> Any:
        with _sessions_lock:
            return self._open(_shared_session(), service, config=config, **keys)

    def _open(self, session: Any, service: str, config: SdkConfig, **keys: str) -> Any:
        def through(proxy: str | None) -> Any:
            endpoint, merged = self._context.endpoints.get(service), _with_proxy(config, proxy)
            return session.client(
                service, self.region, endpoint_url=endpoint, config=merged, **keys
            )

        # Only a client knows its endpoint, and the SDK reads NO_PROXY its own way.
        direct = through(None)
        return through(proxy) if (proxy := proxy_for(direct.meta.endpoint_url)) else direct


def _with_proxy(config: SdkConfig, proxy: str | None) -> SdkConfig:
    return config.merge(SdkConfig(proxies={"http": proxy, "https": proxy} if proxy else {}))


@cache
def _shared_session() -> boto3.Session:
    return boto3.Session()


@contextmanager
def explained(action: str, remedy: str = "") -> Iterator[None]:
    """Turn the SDK's exceptions into provider errors, with no request ID in their text."""
    try:
        yield
    except exceptions.ClientError as error:
        # Ambient credentials are fetched in the middle of another action.
        if not action.endswith(f":{error.operation_name}"):
            action = f"sts:{error.operation_name}"
            remedy = "The role's trust policy must admit the controller's ServiceAccount."
        raise _refusal(error, action, remedy or f"Grant {action}.") from None
    except exceptions.NoCredentialsError:
        raise CredentialsRefused(
            "This process has no AWS identity. Give its ServiceAccount a role (IRSA or EKS Pod "
            "Identity), or set access keys."
        ) from None
    except exceptions.CredentialRetrievalError as error:
        # The SDK gives an agent that is away and one that refuses the same class.
        raise ProviderError(
            f"This process got no AWS identity: {excerpt(str(error))}. With "
            "EKS Pod Identity, check its agent, the association and the role's trust policy."
        ) from None
    except exceptions.ReadTimeoutError:
        raise ProviderTimeout(f"AWS did not answer {action} in time.") from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise unreachable(f"AWS for {action}", error, "AWS_CA_BUNDLE") from None


def _code_and_message(response: Any) -> tuple[str, str]:
    # Route 53 has a second form for a refused batch, to which botocore gives no code. It keeps
    # the message only if there is just one.
    if listed := response.get("Messages"):
        return "InvalidChangeBatch", listed.get("Message") or "it has several faults"
    details = response.get("Error", {})
    return details.get("Code", ""), details.get("Message") or ""


def _refusal(error: exceptions.ClientError, action: str, remedy: str) -> ProviderError:
    code, message = _code_and_message(error.response)
    message = excerpt(_SESSION_IN_ARN.sub(r"\1", message))
    if code in _THROTTLED:
        return Throttled(f"AWS asked for fewer calls ({code}){message and ': '}{message}.")
    if code in _BAD_CREDENTIALS:
        return CredentialsRefused(f"AWS refused {action} ({code}): {_BAD_CREDENTIALS[code]}.")
    if code in _DENIED:
        return CredentialsRefused(f"AWS refused {action} ({code}): {message}. {remedy}")
    if code == "NoSuchHostedZone":
        return ZoneNotFound(f"Route 53: {message}. Check hostedZoneID and the account.")
    if code in ("InvalidChangeBatch", "InvalidInput"):
        return RecordRejected(f"Route 53 refused the change ({code}): {message}.")
    return ProviderError(f"AWS failed {action} ({code}){message and ': '}{message}.")

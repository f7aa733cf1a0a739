"""The identities of the fake AWS account: Signature Version 4, roles and STS."""

import hashlib
import hmac
import json
import re
import secrets
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import parse_qsl, quote

from botocore.loaders import Loader

from tests.fakes.service import FakeService, Refusal

ACCOUNT = "123456789012"
PARTITIONS = {one["id"]: one for one in Loader().load_data("partitions")["partitions"]}


@dataclass
class Principal:
    arn: str
    key_id: str = field(default_factory=lambda: f"AKIA{secrets.token_hex(8).upper()}")
    secret: str = field(default_factory=lambda: secrets.token_urlsafe(30))
    token: str | None = None
    expires: float = float("inf")
    denied: set = field(default_factory=set)
    """Actions that its policy lacks."""


@dataclass
class Role:
    trusts_users: bool
    trusts_token: object


class Iam:
    def __init__(self):
        self.partition = "aws"
        self.principals = {}
        self.roles = {}
        self.signed = []
        """(principal's ARN, service, region) of each request with a good signature."""

    def add_user(self, name):
        return self._keep(Principal(f"arn:aws:iam::{ACCOUNT}:user/{name}"))

    def add_role(self, name, trusts_users=True, trusts_token=lambda token: False):
        arn = f"arn:{self.partition}:iam::{ACCOUNT}:role/{name}"
        self.roles[arn] = Role(trusts_users, trusts_token)
        return arn

    def add_session(self, role, seconds):
        token, expires = secrets.token_urlsafe(), time.time() + seconds
        return self._keep(Principal(role, token=token, expires=expires))

    def expire_sessions(self):
        for principal in self.principals.values():
            if principal.token:
                principal.expires = 0

    def authorize(self, request, service, action):
        header = request.headers.get("Authorization", "")
        parts = re.fullmatch(
            r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)", header
        )
        if not parts:
            raise Refusal(403, "MissingAuthenticationToken", "Missing Authentication Token")
        key_id, scope, names, signature = parts.groups()
        _, region, signed_for, _ = scope.split("/")
        # Another partition has never heard of this account's keys.
        at_home = re.match(PARTITIONS[self.partition]["regionRegex"], region)
        principal = self.principals.get(key_id) if at_home else None
        if not principal or principal.token != request.headers.get("X-Amz-Security-Token"):
            message = "The security token included in the request is invalid."
            raise Refusal(403, "InvalidClientTokenId", message)
        canonical = _canonical(request, names)
        expected = _signature(principal.secret, request.headers["X-Amz-Date"], scope, canonical)
        if signature != expected or signed_for != service:
            message = f"The request signature does not match. The canonical string: '{canonical}'"
            raise Refusal(403, "SignatureDoesNotMatch", message)
        if principal.expires < time.time():
            message = "The security token included in the request is expired"
            raise Refusal(403, "ExpiredToken", message)
        self.signed.append((principal.arn, service, region))
        if action in principal.denied:
            raise _denied(principal.arn, f"{service}:{action}")
        return principal

    def assume(self, request):
        form = request.form
        action, role = form["Action"], self.roles.get(form.get("RoleArn"))
        if action == "AssumeRole":
            caller = self.authorize(request, "sts", action)
            if not (role and role.trusts_users):
                raise _denied(caller.arn, "sts:AssumeRole")
        elif not (role and role.trusts_token(form["WebIdentityToken"])):
            raise Refusal(403, "AccessDenied", f"Not authorized to perform sts:{action}")
        seconds = int(form.get("DurationSeconds", 3600))
        if not 900 <= seconds <= 3600 or not re.fullmatch(
            r"[\w+=,.@-]{2,64}", form["RoleSessionName"]
        ):
            raise Refusal(400, "ValidationError", "DurationSeconds or RoleSessionName is invalid")
        session = self.add_session(form["RoleArn"], seconds)
        credentials = {
            "AccessKeyId": session.key_id,
            "SecretAccessKey": session.secret,
            "SessionToken": session.token,
            "Expiration": _iso(session.expires),
        }
        return {f"{action}Result": {"Credentials": credentials}}

    def _keep(self, principal):
        self.principals[principal.key_id] = principal
        return principal


class FakeNodeIdentity(FakeService):
    """EKS Pod Identity's agent and EC2's metadata service (version 2 only), which hand out `role`.

    Actions: pod, token, roles, instance.
    """

    pod_token = "a.projected.token"

    def __init__(self, iam, role, host):
        super().__init__(host)
        self._iam, self._role, self._session = iam, role, secrets.token_urlsafe()

    def route(self, request):
        if request.path == "/v1/credentials":
            if request.headers.get("Authorization") != self.pod_token:
                raise Refusal(400, "", "Service account token cannot be parsed")
            return "pod", self._credentials
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            return "token", lambda: (200, self._session)
        if request.headers.get("X-aws-ec2-metadata-token") != self._session:
            raise Refusal(401, "")
        match request.path.removeprefix("/latest/meta-data/iam/security-credentials/"):
            case "":
                return "roles", lambda: (200, "node")
            case "node":
                return "instance", self._credentials
        raise Refusal(404, "")

    def spell(self, refusal, request):
        return refusal.message

    def _credentials(self):
        session = self._iam.add_session(self._role, 6 * 3600)
        members = {"AccessKeyId": session.key_id, "SecretAccessKey": session.secret}
        members |= {"Token": session.token, "Expiration": _iso(session.expires)}
        return 200, json.dumps(members)


def _iso(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat()


def _denied(arn, action):
    return Refusal(403, "AccessDenied", f"User: {arn} is not authorized to perform: {action}")


def _canonical(request, names):
    pairs = sorted(parse_qsl(request.raw_query, keep_blank_values=True))
    query = "&".join(f"{quote(k, safe='')}={quote(v, safe='')}" for k, v in pairs)
    headers = "".join(f"{n}:{' '.join(request.headers[n].split())}\n" for n in names.split(";"))
    digest = hashlib.sha256(request.body).hexdigest()
    return "\n".join([request.method, quote(request.path), query, headers, names, digest])


def _signature(secret, date, scope, canonical):
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{date}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()

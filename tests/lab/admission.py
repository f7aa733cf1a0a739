"""Admission control in one tenant's namespace, by a real webhook or policy, for a block."""

import base64
import json
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from tests.lab import pki, tools
from tests.lab.api import ApiError, b64, plural
from tests.lab.layout import IMAGE, spare_address
from tests.lab.waiting import eventually


def pod_with(image):
    metadata = {"name": "probe", "annotations": {}, "labels": {}}
    return {
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [{"name": "probe", "image": image}]},
    }


def _scope(tenant):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}}}


def _rules(sample, *operations):
    resources = [plural(sample["kind"])]
    return [
        {
            "apiGroups": ["*"],
            "apiVersions": ["v1"],
            "resources": resources,
            "operations": operations,
        }
    ]


async def _dry_run(tenant, sample):
    await tenant.request("POST", tenant.path(plural(sample["kind"])), sample, dryRun="All")


@asynccontextmanager
async def _webhook(tenant, kind, rules, judge):
    async def review(request):
        body = await request.json()
        asked = body.pop("request")
        return web.json_response(
            body | {"response": judge(asked["object"]) | {"uid": asked["uid"]}}
        )

    address, name = spare_address(), f"{tenant.namespace}.lab.test"
    runner = web.ServerRunner(web.Server(review), shutdown_timeout=0.05)
    await runner.setup()
    await web.TCPSite(runner, address, 443, ssl_context=pki.server_context(address)).start()
    hook = _scope(tenant) | {
        "name": name,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://{address}/", "caBundle": b64(pki.ca_pem())},
        "rules": rules,
    }
    await tenant.create({"kind": kind, "metadata": {"name": name}, "webhooks": [hook]})
    try:
        yield
    finally:
        await tenant.delete(plural(kind), name)
        await runner.cleanup()


@asynccontextmanager
async def _policy(tenant, rules, expression, message):
    name = tenant.namespace
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": _scope(tenant) | {"resourceRules": rules},
            "validations": [{"expression": expression, "message": message}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        await tenant.create({"kind": kind, "metadata": {"name": name}, "spec": spec})
    try:
        yield
    finally:
        for kind in specs:
            await tenant.delete(plural(kind), name)


@asynccontextmanager
async def pod_mutator(tenant, operations):
    """Applies this JSON patch to the tenant's new pods."""

    def judge(pod):
        seen.append(pod)
        patch = base64.b64encode(json.dumps(operations).encode()).decode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": patch}

    async def in_effect():
        with suppress(ApiError):
            await _dry_run(tenant, sample)
        return seen

    seen, sample = [], pod_with(IMAGE)
    async with _webhook(tenant, "MutatingWebhookConfiguration", _rules(sample, "CREATE"), judge):
        await eventually(in_effect)
        yield


@asynccontextmanager
async def refusing(tenant, sample, message, *, unless, unless_cel):
    """Refuses objects like `sample`, as a cluster of this age would: by policy, or else by webhook.

    `unless`, a function of the object, and the expression `unless_cel` say the same thing.
    """

    def judge(thing):
        return {"allowed": unless(thing), "status": {"message": message}}

    async def in_effect():
        try:
            await _dry_run(tenant, sample)
        except ApiError as error:
            return message in str(error)
        return False

    rules = _rules(sample, "CREATE", "UPDATE")
    async with (
        _policy(tenant, rules, unless_cel, message)
        if tools.kubernetes_is_at_least(30)
        else _webhook(tenant, "ValidatingWebhookConfiguration", rules, judge)
    ):
        await eventually(in_effect)
        yield

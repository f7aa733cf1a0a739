"""A CA that limits, fails or dawdles is never fatal; only its verdict ends a challenge."""

from email.utils import formatdate

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from solvers.acme.jws import AccountKey
from solvers.acme.wire import HttpsWire
from tests.integration.http01.tools import mend, ready_pod, stalled
from tests.lab import pki
from tests.lab.layout import NODE_IP
from tests.lab.waiting import eventually

PROBLEM = "urn:ietf:params:acme:error:"


@pytest.fixture
async def issuer(new_issuer, ca_proxy):
    return await new_issuer(ca=ca_proxy.url)


def watch_accepts(ca_proxy, lose_reply=False):
    """Those that reach the CA."""

    async def note(request, forward):
        reply = await forward()
        accepts.append(request)
        return None if lose_reply else reply

    accepts = []
    ca_proxy.on("accept", note, times=None)
    return accepts


@pytest.mark.parametrize("call", ["authorization", "accept"])
@pytest.mark.parametrize("form", ["seconds", "date"])
async def test_a_rate_limit_gives_the_retry_time_and_nothing_is_sent_early(
    embed, issuer, ca_proxy, call, form
):
    running = await embed()
    now = running.clock.now()
    headers = {"Date": formatdate(now, usegmt=True)}
    headers["Retry-After"] = "900" if form == "seconds" else formatdate(now + 900, usegmt=True)
    ca_proxy.reply(call, 429, "<html>MARKER</html>", headers)
    order = await issuer.order()

    reason = await order.reason("CaRateLimited")
    assert "HTTP 429" in reason and "next try is at 20" in reason and "MARKER" not in reason
    sent = len(ca_proxy.seen())
    await running.pass_time(400, step=20)
    await running.crash()
    running = await embed()
    await running.pass_time(now + 890 - running.clock.now() - 30, step=20)

    assert len(ca_proxy.seen()) == sent
    assert (await order.status())["state"] == "pending"
    await running.valid(order, step=5)


async def test_an_error_whose_words_keep_changing_does_not_shorten_the_back_off(
    embed, issuer, ca_proxy
):
    async def fail(request, forward):
        detail = f"request {len(ca_proxy.seen())} failed"
        return web.json_response({"type": PROBLEM + "serverInternal", "detail": detail}, status=500)

    ca_proxy.on("authorization", fail, times=None)
    running = await embed()
    await (await issuer.order()).reason("failed")
    await running.pass_time(300, step=10)
    sent = len(ca_proxy.seen("authorization"))

    await running.pass_time(300, step=10)

    assert 3 <= len(ca_proxy.seen("authorization")) - sent <= 8


async def test_the_status_quotes_the_ca_and_its_other_challenges_wait_too(
    tenant, embed, issuer, new_issuer, ca_proxy
):
    problem = {"type": f"{PROBLEM}rateLimited", "detail": "Service busy;\nretry later"}
    ca_proxy.reply("authorization", 503, problem, {"Retry-After": "3600"})
    await embed()
    assert "rateLimited: Service busy; retry later" in await (await issuer.order()).reason("CaRate")
    sent = len(ca_proxy.seen())

    await (await issuer.order()).reason("CaRateLimited")
    await (await (await new_issuer()).order()).valid()

    assert len(ca_proxy.seen()) == sent


async def test_refused_nonces_are_retried_at_once_and_are_no_fault(tenant, embed, issuer, ca_proxy):
    for call in ("authorization", "accept"):
        ca_proxy.reply(call, 400, {"type": f"{PROBLEM}badNonce"}, times=4)
    running = await embed()

    await (await issuer.order()).valid()

    assert len(ca_proxy.seen("accept")) == 5
    assert running.metric("acme_solver_ca_calls_total", outcome="error") == 0


async def test_a_lost_accept_reply_is_not_followed_by_a_second_accept(embed, issuer, ca_proxy):
    accepts = watch_accepts(ca_proxy, lose_reply=True)
    running = await embed()

    await running.valid(await issuer.order(), step=1)

    assert len(accepts) == 1


async def test_an_accept_that_never_arrived_is_sent_again(tenant, embed, issuer, ca_proxy):
    ca_proxy.reply("accept", 502, "<html>Bad gateway</html>")
    accepts = watch_accepts(ca_proxy)
    running = await embed()
    order = await issuer.order()
    await order.reason("CaUnavailable")

    await running.valid(order, step=4)

    assert len(accepts) == 1


@pytest.mark.parametrize(
    "fault",
    [
        lambda proxy: proxy.rewrite("authorization", lambda _: '{"status": "val', times=3),
        lambda proxy: proxy.reply("*", 404, "<html>No such backend</html>", times=4),
        lambda proxy: proxy.reply("authorization", 404, {"type": PROBLEM + "malformed"}, times=6),
        lambda proxy: proxy.reply("authorization", 400, {"type": f"{PROBLEM}malformed"}, times=3),
        lambda proxy: proxy.reply("accept", 403, {"type": f"{PROBLEM}unauthorized"}, times=3),
    ],
    ids=["broken JSON", "a proxy's 404", "a lagging replica's 404", "malformed", "refused accept"],
)
async def test_errors_that_are_no_verdict_are_never_final(embed, issuer, ca_proxy, fault):
    rule = fault(ca_proxy)
    running = await embed()
    order = await issuer.order()
    await order.reason("Ca")

    await running.valid(order)

    assert rule.hits >= 3


@pytest.mark.parametrize("word", ["processing", "pending"])
async def test_a_slow_ca_is_followed_with_the_solver_up_and_is_accepted_once(
    tenant, embed, issuer, new_issuer, ca_proxy, word
):
    def still_at_it(body):
        entries = [entry | {"status": word} for entry in body["challenges"]]
        return body | {"status": "pending", "challenges": entries}

    accepts = watch_accepts(ca_proxy)
    slow = ca_proxy.rewrite(
        "authorization",
        still_at_it,
        {"Retry-After": "86400"},
        times=None,
        when=lambda _: accepts,
    )
    running = await embed("--max-concurrent-http01=1")
    order = await issuer.order()
    await eventually(lambda: slow.hits)
    await running.pass_time(130, step=10)
    await running.crash()
    running = await embed("--max-concurrent-http01=1")
    await (await (await new_issuer()).order()).valid()
    await running.pass_time(200, step=10)

    assert (await order.status())["reason"].startswith("Validating")
    await ready_pod(tenant)
    assert slow.hits < 12
    slow.cancel()
    await running.valid(order, step=10)
    assert len(accepts) == 1


async def test_challenge_types_that_we_do_not_know_are_passed_over(embed, issuer, ca_proxy):
    strangers = [
        {"type": "dns-persist-01", "url": "https://ca.test/1", "issuer-domain-names": ["ca.test"]},
        {"type": "onion-csr-01", "token": 7, "status": {"odd": True}, "error": "none"},
    ]
    ca_proxy.rewrite(
        "authorization",
        lambda body: body | {"challenges": strangers + body["challenges"]},
        times=None,
    )
    await embed()
    await (await issuer.order()).valid()


ENDINGS = {
    "it says expired": lambda proxy: proxy.rewrite(
        "authorization", lambda body: body | {"status": "expired"}, times=None
    ),
    "its expiry has passed": lambda proxy: proxy.rewrite(
        "authorization", lambda body: body | {"expires": "2020-01-01T00:00:00Z"}, times=None
    ),
    "it answers 404": lambda proxy: proxy.reply("authorization", 404, times=None),
}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=list(ENDINGS))
async def test_an_expired_authorization_ends_the_challenge_and_frees_its_slot(
    tenant, install, embed, issuer, new_issuer, ca_proxy, end
):
    running = await embed("--max-concurrent-http01=1")
    order = await stalled(issuer)
    await ready_pod(tenant)

    end(ca_proxy)
    await running.reason(order, "AuthorizationExpired", step=30)

    status = await order.status()
    assert (status["state"], status["processing"], status["presented"]) == ("expired", False, False)
    await install.assert_nothing_left()
    await (await (await new_issuer()).order()).valid()


async def test_a_failed_validation_gives_the_cas_words(tenant, install, embed, new_issuer):
    issuer = await new_issuer(annotations={"acme-solver.io/http01-self-check-address": NODE_IP})
    await embed()
    order = await stalled(issuer)

    assert await order.final() == ["invalid"]

    assert "connection" in await order.reason("ValidationFailed")
    assert await order.at_ca() == ["invalid"]
    await install.assert_nothing_left()


async def test_the_cas_certificate_is_verified(tenant, embed, issuer):
    original = (await tenant.get("issuers", issuer.name))["spec"]["acme"]
    await issuer.patch({"spec": {"acme": {"caBundle": None}}})
    running = await embed()
    order = await stalled(issuer)
    assert "spec.acme.caBundle" in await order.reason("CaUnavailable")

    await issuer.patch({"spec": {"acme": {"skipTLSVerify": True}}})
    await ready_pod(tenant)
    await issuer.patch({"spec": {"acme": original | {"skipTLSVerify": None}}})

    await mend(order)
    await running.valid(order)


async def test_a_ca_that_waits_to_be_asked_again_after_a_miss_is_asked(embed, issuer, ca_proxy):
    def missed(body):
        error = {"type": f"{PROBLEM}connection", "detail": "Connection reset"}
        return body | {"challenges": [entry | {"error": error} for entry in body["challenges"]]}

    swallowed = ca_proxy.reply("accept", 200, {"status": "pending"})
    ca_proxy.rewrite("authorization", missed, times=None, when=lambda _: swallowed.hits)
    running = await embed()
    order = await issuer.order()

    await running.valid(order)

    assert "Connection reset" in (await order.tenant.events("ValidationFailed"))[0]["message"]


async def test_a_challenge_of_an_account_that_the_issuer_left_fails_as_its_order_will(
    tenant, embed, issuer, new_issuer
):
    order = await stalled(issuer)
    other = await new_issuer(ca=issuer.account.url.rsplit("/", 2)[0])
    pem = pki.key_pem(other.account.key)
    await tenant.secret(issuer.secret_name, {"tls.key": pem})
    account = {"uri": other.account.url, "lastPrivateKeyHash": AccountKey(pem).digest}
    await tenant.patch("issuers", issuer.name, {"status": {"acme": account}}, subresource="status")
    running = await embed()
    await order.reason("CaRefused")

    await running.pass_time(200, step=20)
    assert (await order.status())["state"] == "pending"
    await running.pass_time(200, step=20)

    assert await order.final() == ["errored"]


async def test_a_ca_that_is_validating_already_is_followed(tenant, embed, issuer, ca_proxy):
    async def conflict(request, forward):
        await forward()
        return web.json_response({"type": PROBLEM + "conflict"}, status=409)

    ca_proxy.on("accept", conflict, times=None)
    await embed()

    await (await issuer.order()).valid()

    assert len(ca_proxy.seen("accept")) == 1 and not await tenant.events("CaRefused")


async def test_a_challenge_that_the_ca_gave_up_on_says_to_delete_the_order(embed, issuer, ca_proxy):
    def given_up(body):
        failed = {"status": "invalid", "error": {"type": PROBLEM + "rejectedIdentifier"}}
        return body | {"challenges": [entry | failed for entry in body["challenges"]]}

    swallowed = ca_proxy.reply("accept", 200, {"status": "invalid"})
    ca_proxy.rewrite("authorization", given_up, times=None, when=lambda _: swallowed.hits)
    await embed()
    order = await issuer.order()

    assert "delete the Order" in await order.reason("ValidationFailed")
    assert (await order.status())["state"] == "pending"


async def test_the_host_header_is_spelt_as_in_the_signed_url():
    async def echo_host(request):
        return web.Response(text=request.headers["Host"])

    server, wire = RawTestServer(echo_host, host="127.0.0.1"), HttpsWire(b"", skip_verify=True)
    await server.start_server(ssl=pki.server_context("localhost"))
    host = f"LocalHost:{server.port}"
    try:
        reply = await wire.send("POST", f"https://{host}/authz", b"{}")
    finally:
        await wire.close()
        await server.close()

    assert reply.body.decode() == host

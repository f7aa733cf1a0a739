"""Reading an API request's body within its limits, and writing a reply."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

import msgspec
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.web_protocol import RequestPayloadError
from aiohttp.web_request import BaseRequest
from aiohttp.web_response import Response

from solvers.model import limits
from solvers.model.text import printable
from solvers.standalone.errors import Refused

T = TypeVar("T")


async def read_body(request: BaseRequest) -> bytes:
    too_large = Refused(
        413, "TooLarge", f"The body is larger than {limits.SERVE_BODY_BYTES} bytes."
    )
    if (request.content_length or 0) > limits.SERVE_BODY_BYTES:
        raise too_large
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = b""
    try:
        async with asyncio.timeout(limits.CONNECTION_IDLE_SECONDS):
            async for chunk in request.content.iter_any():
                if len(body := body + chunk) > limits.SERVE_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise Refused(
            408, "Timeout", f"The body took over {limits.CONNECTION_IDLE_SECONDS:g} s."
        ) from None
    except (HttpProcessingError, RequestPayloadError) as error:
        raise _not_json(error, "BadRequest") from None
    return body


def decode(body: bytes, shape: type[T], code: str = "BadRequest") -> T:
    try:
        return msgspec.json.decode(body.decode("utf-8-sig"), type=shape)
    except (ValueError, RecursionError) as error:
        raise _not_json(error, code) from None


def checked(check: Callable[..., T], *arguments: object, code: str = "BadRequest") -> T:
    try:
        return check(*arguments)
    except ValueError as error:
        raise Refused(400, code, f"{error}.") from None


def json_reply(body: object, status: int = 200) -> Response:
    return Response(status=status, body=msgspec.json.encode(body), content_type="application/json")


def _not_json(error: Exception, code: str) -> Refused:
    return Refused(400, code, f"The body must be a JSON object: {printable(str(error), 120)}.")

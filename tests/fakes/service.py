"""What the fakes of Route 53, Cloud DNS and acme-dns share: a threaded server, counts, faults."""

import threading
import time
import traceback
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    raw_query: str
    headers: Message
    body: bytes
    peer: str

    @property
    def query(self):
        return dict(parse_qsl(self.raw_query, keep_blank_values=True))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class Refusal(Exception):
    """An error answer, which each fake spells in its service's way."""

    def __init__(self, status, code, message=""):
        super().__init__(message)
        self.status, self.code, self.message = status, code, message


class Bucket:
    def __init__(self, per_second, burst):
        self.per_second, self.burst = per_second, burst
        self._left, self._at = burst, time.monotonic()

    def take(self, amount=1):
        now = time.monotonic()
        self._left = min(self.burst, self._left + (now - self._at) * self.per_second)
        self._at = now
        if self._left < amount:
            return False
        self._left -= amount
        return True


class FakeService:
    """Use it in a `with` block. Requests are handled one at a time.

    calls       a Counter of requests by action, refused ones included
    throttled   how many were refused for their rate, not counting injected faults
    """

    content_type = "application/json"

    def __init__(self, host="127.0.0.1", port=0):
        self.calls = Counter()
        self.throttled = 0
        self.headers = {}
        self.lock = threading.RLock()
        self._hooks = defaultdict(deque)
        self._crashes = []
        self._server = _Server((host, port), _Handler)
        self._server.fake = self
        self.url = f"http://{host}:{self._server.server_port}"

    def route(self, request):
        """The action's name, and a function that returns its (status, body)."""
        raise NotImplementedError

    def spell(self, refusal, request):
        raise NotImplementedError

    def before(self, action, hook, times=1):
        """Run `hook` as the next requests for `action` arrive."""
        self._hooks[action].extend([hook] * times)

    def fail(self, action, status, code, message="Injected fault", times=1):
        def refuse():
            raise Refusal(status, code, message)

        self.before(action, refuse, times)

    def heal(self):
        self._hooks.clear()

    def start(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        assert not self._crashes, self._crashes[0]

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def answer(self, request):
        with self.lock:
            try:
                action, handle = self.route(request)
                self.calls[action] += 1
                if self._hooks[action]:
                    self._hooks[action].popleft()()
                return handle()
            except Refusal as refusal:
                return refusal.status, self.spell(refusal, request)
            except Exception:
                self._crashes.append(traceback.format_exc())
                return 500, ""


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    block_on_close = False

    def server_bind(self):
        # HTTPServer would ask DNS for the host's name.
        super(HTTPServer, self).server_bind()
        self.server_port = self.server_address[1]

    def handle_error(self, request, client_address):
        """A client that is killed mid-request is no fault of the fake."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        # A whole URL, as a proxy is sent, is served too.
        path, query = urlsplit(self.path)[2:4]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, path, query, self.headers, body, self.client_address[0])
        status, text = self.server.fake.answer(request)
        self.send_response(status)
        self.send_header("Content-Type", self.server.fake.content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        for name, value in self.server.fake.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass

"""What the solver pod leaves unloaded at its start must still work when aiohttp reaches for it."""

import subprocess
import sys

PROGRAM = """
import sys
from solvers.cli.quick_start import import_only_the_server_of_aiohttp

import_only_the_server_of_aiohttp()
print(sorted({"aiohttp.client", "email.parser", "urllib.request", "html"} & sys.modules.keys()))
helpers, protocol = sys.modules["aiohttp.helpers"], sys.modules["aiohttp.web_protocol"]
print(helpers.parse_http_date("Sun, 06 Nov 1994 08:49:37 GMT").year)
print(protocol.html_escape("<"))
"""


def test_postponed_modules_load_on_first_use():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True, timeout=60)
    assert output.split() == ["[]", "1994", "&lt;"]

"""What libraries' log lines become. In a process of its own, since logging is global."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys, uvloop
from solvers import logs

logs.configure()
context = {"message": sys.argv[1], "exception": RuntimeError(sys.argv[2])}
uvloop.new_event_loop().call_exception_handler(context)
"""
CLOSED = "unable to perform operation on <TCPTransport closed=True>; the handler is closed"


@pytest.mark.parametrize(
    ("message", "error", "is_logged"),
    [
        ("Fatal error on SSL protocol", CLOSED, False),
        ("Fatal error on SSL protocol", "another cause", True),
        ("Task exception was never retrieved", CLOSED, True),
    ],
)
def test_only_late_data_on_a_closed_tls_connection_is_left_out(message, error, is_logged):
    command = [sys.executable, "-c", PROGRAM, message, error]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (error in run.stderr) is is_logged

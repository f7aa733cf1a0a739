"""Signs of life during a slow step. It needs only Python, so the set-up can run it as a program:

python3 tests/lab/progress.py 'Doing something' COMMAND...
"""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager


def _say(text):
    print(text, end="", file=sys.stderr, flush=True)


@contextmanager
def working(text):
    """Show the text, a dot every two seconds, and in the end how long it took."""
    started, ended = time.monotonic(), threading.Event()

    def tick():
        while not ended.wait(2):
            _say(".")

    _say(f"{text} ")
    ticker, outcome = threading.Thread(target=tick), "failed after "
    ticker.start()
    try:
        yield
        outcome = ""
    finally:
        ended.set()
        ticker.join()
        _say(f" {outcome}{time.monotonic() - started:.0f} s\n")


if __name__ == "__main__":
    try:
        with working(sys.argv[1]):
            subprocess.check_output(sys.argv[2:], stderr=subprocess.STDOUT, errors="replace")
    except subprocess.CalledProcessError as error:
        sys.exit(error.output or str(error))
    except KeyboardInterrupt:
        sys.exit(130)

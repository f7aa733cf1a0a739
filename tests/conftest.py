import gc
import os
import signal

import pytest

pytest.register_assert_rewrite("tests.lab")


def pytest_configure(config):
    from tests.lab import tools

    gc.set_threshold(20_000, 20, 20)
    # helm and kubectl for tests that run outside the lab, and the daemons under /usr/sbin.
    os.environ["PATH"] = tools.search_path()
    # A run started in the background ignores SIGINT, and so would every program that it starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "exclusive: disturbs the whole lab, so it runs alone")


def pytest_collection_modifyitems(items):
    # An exclusive test waits for all the others, which costs least when they come together.
    items.sort(key=lambda item: bool(item.get_closest_marker("exclusive")))
    # The tests and all that they import live to the end, so collections need not walk them.
    gc.freeze()

"""What is left unloaded at the start must still work when something reaches for it."""

import subprocess
import sys

SOLVER_POD = """
import sys
from solvers.cli.quick_start import import_only_the_server_of_aiohttp

import_only_the_server_of_aiohttp()
print("aiohttp.web_server" in sys.modules, "aiohttp.client" in sys.modules)
"""
CONTROLLER = """
import gc, sys
import solvers.kube.connection

def pod_classes():
    return sum(isinstance(each, type) and each.__name__ == "V1Pod" for each in gc.get_objects())

print(pod_classes(), "urllib3" in sys.modules)
from kubernetes_asyncio import client
print(pod_classes(), client.V1Pod(kind="Pod").kind)
print(client.ApiClient.__name__, client.Configuration(username="a").get_basic_auth_token())
"""


def words_printed_by(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60).split()


def test_the_controller_loads_no_generated_class_yet_a_plugin_can():
    assert words_printed_by(CONTROLLER) == ["0", "False", "1", "Pod", "ApiClient", "Basic", "YTo="]


def test_a_solver_pod_loads_aiohttps_server_and_not_its_client():
    assert words_printed_by(SOLVER_POD) == ["True", "False"]

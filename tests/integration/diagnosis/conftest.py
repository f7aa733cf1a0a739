import pytest

from solvers.clock import Clock
from solvers.diagnosis.explanation import explain as explain_with
from solvers.diagnosis.reader import Reader
from solvers.diagnosis.scene import Options
from solvers.kube.connection import connect, load_credentials
from tests.lab.layout import NODE_IP, lab_file


@pytest.fixture
async def new_reader():
    """Each report needs its own. They have the administrator's rights."""
    async with connect(await load_credentials(str(lab_file("kubeconfig")))) as transport:
        yield lambda user="": Reader(transport, user)


@pytest.fixture
def explain(new_reader, tenant, install):
    """`await explain(name)`: the command's findings, without the cost of a process."""

    def run(name, clock=None):
        options = Options(install.namespace, (NODE_IP,))
        return explain_with(new_reader(), tenant.namespace, name, options, clock or Clock())

    return run

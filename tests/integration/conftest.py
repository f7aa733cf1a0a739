from tests.integration.dns01_tools import new_backend  # noqa: F401
from tests.integration.embedded import embed  # noqa: F401
from tests.lab.fixtures import *  # noqa: F403

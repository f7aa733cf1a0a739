import pytest

from providers import Secret
from providers.rfc2136 import Rfc2136, Rfc2136Config
from providers.testing import Conformance
from tests.lab.bind import Bind


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    with Bind(tmp_path_factory.mktemp("bind")) as server:
        yield server


class TestConformance(Conformance):
    provider = Rfc2136

    @pytest.fixture(autouse=True)
    def _server(self, bind):
        self.bind, self.read, self.seed, self.read_ttl = bind, bind.txt, bind.seed, bind.ttl

    def config(self):
        key = self.bind.key
        return Rfc2136Config(self.bind.address, key.name, Secret(key.secret), key.algorithm)

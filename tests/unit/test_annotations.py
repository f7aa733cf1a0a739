"""An issuer's annotations read alike for both challenge types."""

import pytest

from solvers.model.http01_options import read_http01_settings
from solvers.model.issuer import Issuer
from solvers.model.reasons import Fault
from solvers.model.settings import Settings
from solvers.rules.provider_choice import read_dns01_settings


def http_settle_time(options):
    return read_http01_settings({"ingress": {}}, options).settle_time


def dns_settle_time(options):
    return read_dns01_settings(
        {}, Issuer("Issuer", "ca", "team", options), Settings("own", "own")
    ).settle


@pytest.mark.parametrize("read", [http_settle_time, dns_settle_time])
@pytest.mark.parametrize("text", ["90", "90s", "1m30s"])
def test_a_time_is_a_duration_or_whole_seconds(read, text):
    assert read({"http01-settle-time": text, "dns01-settle-time": text}) == 90


@pytest.mark.parametrize("read", [http_settle_time, dns_settle_time])
@pytest.mark.parametrize("name", ["settle-time", "dns-01-ttl", "HTTP01-path-type"])
def test_a_name_that_belongs_to_neither_type_is_refused(read, name):
    with pytest.raises(Fault, match=f"InvalidSetting: .*{name}.*no such setting"):
        read({name: "1"})

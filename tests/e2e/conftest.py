import pytest

from tests.lab.fixtures import *  # noqa: F403
from tests.lab.release import Release


@pytest.fixture
async def new_release(api, new_tenant):
    """`new_release()` gives a Release to install. It is stopped when the test ends."""
    made = []

    def make(namespace=None):
        made.append(Release(api, namespace))
        return made[-1]

    yield make
    for release in made:
        print(await release.log())
        await release.remove()

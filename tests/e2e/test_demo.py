"""`make demo` with a smaller burst. It asserts what it tells."""

import pytest

from tests.lab import demo
from tests.lab.release import RESTRICTED

pytestmark = pytest.mark.exclusive


async def test_the_demo_tells_its_whole_story(new_release, new_tenant, capsys):
    await demo.show(new_release(), await new_tenant(RESTRICTED), crowd=5)

    story = capsys.readouterr().out
    for line in ("pod duplicate-2", "no loop", "certificate for 5 names", "1 will fail"):
        assert line in story

import pytest

from tests.controller.proxy import Proxy


@pytest.fixture
async def proxy(sandbox, tmp_path):
    async with Proxy.start(sandbox.client, tmp_path) as started:
        yield started

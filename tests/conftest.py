"""Fixtures for tests that need a cluster."""

import os

import pytest

from moorage.sandbox.binaries import DEFAULT_VERSION, fetch_binaries
from moorage.sandbox.plane import ControlPlane


@pytest.fixture(scope="session")
async def binaries():
    return await fetch_binaries(os.environ.get("MOORAGE_TEST_KUBERNETES") or DEFAULT_VERSION)


@pytest.fixture(scope="session")
async def plane(binaries):
    async with ControlPlane.start(binaries) as plane:
        yield plane

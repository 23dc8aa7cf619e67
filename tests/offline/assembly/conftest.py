import os

import pytest

from tests.controller.install.tools import tool


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def kubectl(monkeypatch):
    monkeypatch.setenv("PATH", f"{(await tool('kubectl')).parent}{os.pathsep}{os.environ['PATH']}")

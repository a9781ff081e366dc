import shutil

import pytest
from helpers import BEACON

import reverie


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """A finished run on two workers. Tests only read it."""
    return reverie.train(BEACON, out=tmp_path_factory.mktemp("unbroken") / "run", workers=2)


@pytest.fixture
def finished(unbroken, tmp_path):
    """A copy of that run, for a test to change."""
    return shutil.copytree(unbroken.path, tmp_path / "run")

import pytest

from support.puppets import Puppet


@pytest.fixture
def puppet():
    return Puppet()

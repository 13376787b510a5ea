import native_builds
import pytest


@pytest.fixture(scope="session")
def program():
    return native_builds.program()

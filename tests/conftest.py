import os

import pytest
from hypothesis import settings

# The same examples on every run and machine, however busy it is.
settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def browser():
    from tools import lab_driver

    found = lab_driver.find_browser()
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(lab_driver.NO_BROWSER)
    return found

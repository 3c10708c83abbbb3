import os

import pytest

from tools import lab_driver
from tools.chapter_source import ROOT


@pytest.fixture
def browser():
    found = lab_driver.find_browser()
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(lab_driver.NO_BROWSER)
    return found


def test_a_chapter_runs_in_jupyterlab_and_its_sliders_change_the_picture(browser):
    with lab_driver.open_in_lab(ROOT / "notebooks" / "09_ring_algorithms.ipynb", browser) as page:
        assert lab_driver.run_all_cells(page) == []
        sliders = lab_driver.sliders(page)
        assert sliders
        assert lab_driver.moving_changes_picture(sliders[0])
        assert lab_driver.moving_changes_picture(sliders[-1])

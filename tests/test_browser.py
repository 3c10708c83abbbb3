"""Every widget of every chapter, in a real JupyterLab."""

import pytest

from tools import lab_driver
from tools.chapter_source import CHAPTERS, ROOT


def run_and_move_every_control(browser, chapter):
    with lab_driver.open_in_lab(ROOT / "notebooks" / f"{chapter}.ipynb", browser) as page:
        assert lab_driver.run_all_cells(page) == []
        sliders, choices = lab_driver.sliders(page), lab_driver.choices(page)
        boxes = lab_driver.paste_boxes(page)
        assert len(sliders) + len(choices) + len(boxes) >= 2
        assert all(map(lab_driver.pasting_changes_picture, boxes))
        # Backwards, since an earlier control may change the length of a later stepper.
        idle = [
            f"slider {n}"
            for n in range(len(sliders))[::-1]
            if not lab_driver.moving_changes_picture(sliders[n])
        ]
        idle += [
            f"choice {n}"
            for n, choice in enumerate(choices)
            if not lab_driver.choosing_changes_picture(choice)
        ]
        assert idle == []


# A class stays on one worker, so two classes let two workers share the chapters.
class TestEvenChapters:
    @pytest.mark.parametrize("chapter", [source.stem for source in CHAPTERS[::2]])
    def test_every_control_changes_its_picture(self, browser, chapter):
        run_and_move_every_control(browser, chapter)


class TestOddChapters:
    @pytest.mark.parametrize("chapter", [source.stem for source in CHAPTERS[1::2]])
    def test_every_control_changes_its_picture(self, browser, chapter):
        run_and_move_every_control(browser, chapter)


def test_a_chapter_is_a_live_deck_whose_sliders_work(browser):
    with lab_driver.open_in_lab(ROOT / "notebooks" / "09_ring_algorithms.ipynb", browser) as page:
        assert lab_driver.run_all_cells(page) == []
        page.locator(".jp-Cell").first.click()
        page.evaluate("jupyterapp.commands.execute('deck:start').then(() => null)")
        for _ in range(10):
            page.wait_for_timeout(500)
            assert page.locator(".jp-Cell:visible").count() == 1
            if sliders := lab_driver.sliders(page):
                break
            page.evaluate("jupyterapp.commands.execute('deck:forward').then(() => null)")
        assert lab_driver.moving_changes_picture(sliders[0])

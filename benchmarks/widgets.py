"""Times slider-to-picture latency in a real JupyterLab: our widgets against `interact` with Matplotlib."""

import argparse
import os
import platform
import random
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import nbformat
import numpy as np
from playwright.sync_api import Locator, Page

from ncclmini.viz.table import Table
from tools import lab_driver

TARGETS = {"stepper": 5, "curves": 2}  # how many times faster ours should be
CASES = [f"{side}_{kind}" for kind in TARGETS for side in ("our", "baseline")]
WARM_UP_ROUNDS = 3
REST_MS = 150  # lets one trial's last messages drain before the next begins

# Runs in the page, so that Playwright's own delays are not counted. The clock starts at the key press, and
# stops once a different image has been decoded and the frame that shows it has been rendered.
_ARM_STOPWATCH = """slider => {
    const cell = slider.closest('.jp-Cell');
    const image = () => cell.querySelector('.jp-OutputArea img');
    const before = image().src;
    let pressed;
    window.latency = null;
    window.addEventListener('keydown', event => { pressed = event.timeStamp; }, {capture: true, once: true});
    const observer = new MutationObserver(async () => {
        if (!image()?.src || image().src === before) return;
        observer.disconnect();
        await image().decode();
        requestAnimationFrame(() => setTimeout(() => { window.latency = performance.now() - pressed; }));
    });
    observer.observe(cell, {subtree: true, childList: true, attributes: true});
}"""


def write_notebook(path: Path) -> None:
    setup = Path(__file__).with_name("widget_cases.py").read_text(encoding="utf-8")
    cells = [nbformat.v4.new_code_cell(source) for source in [setup, *(f"{case}()" for case in CASES)]]
    kernel = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)


def time_one_move(slider: Locator, key: str) -> float:
    slider.focus()
    slider.evaluate("slider => slider.closest('.jp-Cell').scrollIntoView({block: 'center'})")
    slider.page.wait_for_timeout(REST_MS)
    slider.evaluate(_ARM_STOPWATCH)
    slider.page.keyboard.press(key)
    patience_ms = lab_driver.SLIDER_PATIENCE_S * 1000
    return float(
        slider.page.wait_for_function("window.latency", polling=50, timeout=patience_ms).json_value()
    )


def measure(page: Page, trials: int) -> dict[str, list[float]]:
    """Each round moves every slider once, in a shuffled order, so that other load falls on all alike."""
    sliders = list(zip(CASES, lab_driver.sliders(page), strict=True))
    shuffler = random.Random(0)
    latencies: dict[str, list[float]] = {case: [] for case in CASES}
    for number in range(WARM_UP_ROUNDS + trials):
        key = "ArrowLeft" if number // 7 % 2 else "ArrowRight"  # to and fro over the eight positions
        for case, slider in shuffler.sample(sliders, len(sliders)):
            latencies[case].append(time_one_move(slider, key))
    return {case: times[WARM_UP_ROUNDS:] for case, times in latencies.items()}


def report(latencies: dict[str, list[float]]) -> bool:
    """Prints the figures, and says whether every target is met."""
    rows, met = [], []
    for kind, target in TARGETS.items():
        ours, baseline = latencies[f"our_{kind}"], latencies[f"baseline_{kind}"]
        ratio = np.median(baseline) / np.median(ours)
        met.append(ratio >= target)
        verdict = f"{target}×, {'met' if met[-1] else 'MISSED'}"
        rows.append([kind, _quartiles(ours), _quartiles(baseline), f"{ratio:.1f}×", verdict])
    caption = f"Slider to picture in ms: median (quartiles) of {len(ours)} moves"
    print(Table(["Widget", "ncclmini", "interact + Matplotlib", "Faster by", "Target"], rows, caption))
    return all(met)


def _quartiles(times: list[float]) -> str:
    return "{:.0f} ({:.0f} to {:.0f})".format(*np.percentile(times, [50, 25, 75]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=42, help="timed moves of each slider (default: 42)")
    parser.add_argument("--pictures", type=Path, metavar="FOLDER", help="save a screenshot of each widget")
    options = parser.parse_args()
    if options.trials < 1:
        parser.error("--trials must be 1 or more")
    browser = lab_driver.find_browser() or parser.error(lab_driver.NO_BROWSER)
    with tempfile.TemporaryDirectory() as folder:
        notebook = Path(folder, "widgets.ipynb")
        write_notebook(notebook)
        with lab_driver.open_in_lab(notebook, browser) as page:
            if problems := lab_driver.run_all_cells(page):
                sys.exit("The benchmark's notebook failed:\n" + "\n".join(problems))
            latencies = measure(page, options.trials)
            if options.pictures:
                for case, image in zip(CASES, page.locator(".jp-OutputArea img").all(), strict=True):
                    image.screenshot(path=options.pictures / f"{case}.png")
    packages = ", ".join(f"{name} {version(name)}" for name in ("jupyterlab", "ipywidgets", "matplotlib"))
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores")
    print(f"Python {platform.python_version()}, {packages}\n")
    return int(not report(latencies))


if __name__ == "__main__":
    sys.exit(main())

"""Builds the course as a JupyterLite site, which runs in the reader's browser. It needs the group `lite`."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ncclmini.cli.copy import copy_course

ROOT = Path(__file__).resolve().parent.parent

# A browser's kernel starts empty. Our wheel comes from the site, and the rest from Pyodide and PyPI.
SET_UP = "%pip install -q ncclmini anywidget ipywidgets matplotlib ml_dtypes"


def build(target: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        copy_course(work / "files")
        for notebook in (work / "files").rglob("*.ipynb"):
            _prepare(notebook)
        wheel = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={work / 'pypi'}"]
        subprocess.run(wheel, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
        site = [sys.executable, "-m", "jupyterlite_core", "build", "--apps=lab", "--no-sourcemaps"]
        subprocess.run([*site, "--output-dir=site"], cwd=work, check=True, stdout=subprocess.DEVNULL)
        shutil.copytree(work / "site", target, dirs_exist_ok=True)


def _prepare(notebook: Path) -> None:
    content = json.loads(notebook.read_bytes())
    cell: dict[str, object] = {
        "cell_type": "code",
        "id": "set-up",
        "metadata": {},
        "execution_count": None,
        "outputs": [],
    }
    content["cells"].insert(1, cell | {"source": SET_UP})
    content["metadata"]["kernelspec"] = {
        "name": "python",
        "display_name": "Python (Pyodide)",
        "language": "python",
    }
    notebook.write_text(json.dumps(content), encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=ROOT / "site" / "lite", help="default: site/lite"
    )
    folder = parser.parse_args().folder
    build(folder)
    print(f"Serve {folder} from any static host, or try: python -m http.server --bind 127.0.0.1 -d {folder}")

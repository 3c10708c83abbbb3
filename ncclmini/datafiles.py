"""Finds `data/`, which lies inside the package in a wheel and beside it in a checkout."""

from pathlib import Path


def data_path(*names: str) -> Path:
    package = Path(__file__).resolve().parent
    folder = package / "data" if (package / "data").is_dir() else package.parent / "data"
    return folder.joinpath(*names)

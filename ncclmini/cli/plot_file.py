"""`--plot FILE`: a sweep as a picture, without destroying a file by accident."""

from importlib.util import find_spec
from pathlib import Path

from ncclmini.cli.cluster_flags import describe_cluster
from ncclmini.cli.sweep import Results
from ncclmini.engine.fitted import time_label
from ncclmini.errors import InvalidArgument
from ncclmini.savefile import file_named

_SUFFIXES = (".png", ".svg", ".pdf")


def checked_plot_file(name: str, *, force: bool) -> Path:
    """Refuse what can be refused before a long sweep starts."""
    file = file_named(name)
    if file.suffix.lower() not in _SUFFIXES:
        raise InvalidArgument(f"--plot needs a file name that ends in {', '.join(_SUFFIXES)}, not {name!r}.")
    if file.exists() and not force:
        raise InvalidArgument(f"{file} exists. Choose another name, or add --force.")
    if not file.parent.is_dir():
        raise InvalidArgument(f"There is no folder {file.parent}. Make it, or plot to another one.")
    if find_spec("matplotlib") is None:
        raise InvalidArgument("--plot needs Matplotlib. Install it with: pip install matplotlib")
    return file


def save_plot(results: Results, file: Path, *, force: bool) -> None:
    from ncclmini.viz.sweep_plot import SweepPoint, plot_sweep

    points = [
        SweepPoint(row.size, row.time_us, row.busbw, f"{row.algorithm}, {row.protocol}")
        for row in results.rows
        if row.size and row.time_us
    ]
    if not points:
        raise InvalidArgument(
            "No call of this sweep moves anything, so there is no plot. Use more GPUs or bytes."
        )
    title = f"{results.collective} on {describe_cluster(results.cluster)} ({time_label(results.cluster)})"
    write_picture(plot_sweep(points, title, image_format(file)), file, force=force)


def image_format(file: Path) -> str:
    return file.suffix.lower().removeprefix(".")


def write_picture(picture: bytes, file: Path, *, force: bool) -> None:
    try:
        with file.open("wb" if force else "xb") as stream:
            stream.write(picture)
    except OSError as error:
        raise InvalidArgument(f"Cannot save {file}: {error.strerror}.") from None

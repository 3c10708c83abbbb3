"""Writes a file for the user, without destroying one by accident."""

from os import PathLike
from pathlib import Path

from ncclmini.errors import InvalidArgument

FileName = str | PathLike[str]


def file_named(path: FileName) -> Path:
    if not isinstance(path, str | PathLike):
        raise InvalidArgument(f'path must be a file name such as "mine.json", not {path!r}.')
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InvalidArgument(f"Cannot find the home folder in {path}. Write the path out in full.") from None


def save_text(path: FileName, text: str, *, overwrite: bool) -> None:
    file = file_named(path)
    try:
        with file.open("w" if overwrite is True else "x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        raise InvalidArgument(f"{file} exists. Choose another name, or pass overwrite=True.") from None
    except OSError as error:
        raise InvalidArgument(f"Cannot save {file}: {error.strerror}.") from None

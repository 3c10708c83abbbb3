"""Runs one student's notebook in this process: `python -m ncclmini.course.marking NOTEBOOK`.

Its calls of `check` leave their verdicts in the progress file, which `ncclmini grade` reads afterwards.
"""

import json
import sys
from pathlib import Path

from ncclmini.errors import InvalidArgument

LARGEST = 100 << 20


def code_of(notebook: Path) -> list[str]:
    """The source of each code cell."""
    try:
        if not notebook.is_file() or notebook.stat().st_size > LARGEST:
            raise InvalidArgument(f"not a plain file of at most {LARGEST >> 20} MiB")
        cells = json.loads(notebook.read_bytes())["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InvalidArgument(f"not a notebook ({type(error).__name__})") from None


def main(notebook: str) -> None:
    """A cell that raises does not stop the others. The first error, and the cell in hand, are left in files."""
    from IPython.core.interactiveshell import InteractiveShell

    shell, errors = InteractiveShell.instance(), Path("first error").resolve()
    in_hand = Path("cell in hand").resolve()
    for number, code in enumerate(code_of(Path(notebook)), 1):
        in_hand.write_text(f"code cell {number}", "utf-8")
        result = shell.run_cell(code)
        if (error := result.error_before_exec or result.error_in_exec) and not errors.exists():
            errors.write_text(
                f"code cell {number}: {type(error).__name__}: {error}"[:200], "utf-8", "replace"
            )


if __name__ == "__main__":
    main(sys.argv[1])

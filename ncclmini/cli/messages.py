"""What the commands say beside their results."""

import sys


def say(kind: str, message: str) -> None:
    """An error, a warning or progress, on stderr so that it stays out of a table or of JSON."""
    print(f"ncclmini: {kind}: {one_line(message)}", file=sys.stderr)


def one_line(text: str) -> str:
    return " ".join(text.split())

"""`python -m ncclmini` is the `ncclmini` command."""

from ncclmini.cli import main

if __name__ == "__main__":
    raise SystemExit(main())

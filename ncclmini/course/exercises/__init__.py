"""One module for each chapter, named chNN_name.py, with a `TITLE` and a list of `EXERCISES`."""

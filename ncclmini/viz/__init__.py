"""Figures and widgets. Import from the submodules, so that a still picture never loads the widget stack."""

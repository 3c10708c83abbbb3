"""Runs schedules on a virtual clock. It moves and reduces real bytes, whatever the algorithm."""

"""What can be worked out from plans and traces: formulas, and where each element came from."""

"""The stages that a slot passes through on its way from one GPU to another."""

"""What NCCL decides before any data moves: algorithm, protocol, channels, parts and chunks."""

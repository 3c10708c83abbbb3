"""What exists: GPUs, links and clusters. Immutable, and ignorant of NCCL."""

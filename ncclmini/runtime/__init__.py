"""The host side of NCCL: threads, streams, groups and connections, behind the public `Communicator`."""

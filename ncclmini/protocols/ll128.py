"""LL128: one flag vouches for a whole 128-byte line, which is right only if such a store is never torn.

A line is 15 data words of 8 bytes, then the flag. A warp moves a unit of 16 lines at a time.
"""

import numpy as np

from ncclmini.protocols.fifo import Bytes, Connection, padded
from ncclmini.units import ceil_div

UNIT_PAYLOAD, UNIT_SIZE = 1920, 2048


def _word_order() -> list[int]:
    """The payload word that travels in each data position of a unit, line by line.

    Each thread loads 16 adjacent bytes, but a line's last thread has room for only 8 beside the flag.
    Its other 8 ride at the end of the line four further on.
    """
    first = [[16 * line + word for word in range(15)] for line in range(4)]
    second = [[64 + 14 * line + word for word in range(14)] + [16 * line + 15] for line in range(4)]
    return [word + half for half in (0, 120) for line in first + second for word in line]


_DATA_POSITIONS = np.flatnonzero(np.arange(256) % 16 != 15)
_POSITION_OF_WORD = _DATA_POSITIONS[np.argsort(_word_order())]
_WORD_AT_POSITION = np.zeros(256, np.intp)
_WORD_AT_POSITION[_DATA_POSITIONS] = _word_order()


def wire_size(size: int) -> int:
    return UNIT_SIZE * ceil_div(size, UNIT_PAYLOAD)


def pack(payload: Bytes, step: int) -> Bytes:
    units = padded(payload, UNIT_PAYLOAD).view(np.uint64).reshape(-1, 240)
    lines = units.take(_WORD_AT_POSITION, axis=1).reshape(-1, 16)
    lines[:, 15] = step + 1
    return lines.reshape(-1).view(np.uint8)


def unpack(wire: Bytes, step: int, size: int) -> Bytes | None:
    """The `size` bytes of payload, or None while any line's flag is not yet this step's."""
    words = wire.view(np.uint64)
    if (words[15::16] != step + 1).any():
        return None
    return words.reshape(-1, 256).take(_POSITION_OF_WORD, axis=1).reshape(-1).view(np.uint8)[:size]


def write(connection: Connection, payload: Bytes) -> Bytes:
    return pack(payload, connection.send_step)


def poll(connection: Connection, size: int, slots: int) -> Bytes | None:
    step = connection.recv_step
    return unpack(connection.fifos["LL128"].load(step, wire_size(size)), step, size)

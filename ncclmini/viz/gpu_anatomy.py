"""A kernel on an H100, at three magnifications: the stream, the SMs, and the warps of one block."""

from ncclmini.errors import InvalidArgument
from ncclmini.units import ceil_div, whole_number
from ncclmini.viz.palette import FAINT, INK, MUTED, RULE, rank_colour, tint
from ncclmini.viz.svg import Canvas, Picture

SMS = 132
WARP = 32
MAX_THREADS = 640  # in a block of NCCL's

_BUSY = rank_colour(0)
_TOP = 70
_SM_COLUMNS, _SM_PITCH, _SM_LEFT = 12, 20, 190
_THREAD_PITCH, _WARP_PITCH, _BLOCK_LEFT = 7, 11, 510


def draw_gpu(blocks: int, threads: int) -> Picture:
    """A kernel of `blocks` blocks of `threads` threads, each block on an SM of its own."""
    blocks, threads = whole_number("blocks", blocks, 1), whole_number("threads", threads, 1)
    if blocks > SMS or threads > MAX_THREADS:
        raise InvalidArgument(f"The picture has room for up to {SMS} blocks of up to {MAX_THREADS} threads.")
    canvas = Canvas(760, 335)
    warps = ceil_div(threads, WARP)
    for left, title, note in (
        (20, "A stream", "kernels run in order"),
        (_SM_LEFT, "The GPU", f"{SMS} SMs, {blocks} of them holding a block"),
        (_BLOCK_LEFT, "One block", f"{threads} threads in {warps} warps"),
    ):
        canvas.text(left, 24, title, size=15, bold=True)
        canvas.text(left, 45, note, fill=MUTED)
    _stream(canvas)
    _sms(canvas, blocks)
    _block(canvas, threads)
    return canvas.picture(
        f"A stream runs three kernels in order. The running one has {blocks} blocks, which occupy {blocks} of "
        f"the GPU's {SMS} SMs. Each block has {threads} threads, in {warps} warps."
    )


def _stream(canvas: Canvas) -> None:
    kernels = [("compute gradients\n(finished)", FAINT), ("NCCL's kernel\n(running)", _BUSY)]
    for place, (label, fill) in enumerate([*kernels, ("update weights\n(waiting)", FAINT)]):
        top = _TOP + 83 * place
        canvas.rect(20, top, 128, 52, fill=fill, stroke=RULE, label=label)
        if place:
            canvas.arrow(84, top - 28, 84, top - 3, stroke=MUTED)
    canvas.arrow(152, _TOP + 100, _SM_LEFT - 5, _TOP + 25, stroke=_BUSY)


def _sms(canvas: Canvas, blocks: int) -> None:
    for sm in range(SMS):
        row, column = divmod(sm, _SM_COLUMNS)
        x, y = _SM_LEFT + _SM_PITCH * column, _TOP + _SM_PITCH * row
        canvas.rect(x, y, 17, 17, fill=_BUSY if sm < blocks else FAINT, stroke=RULE)
    canvas.rect(
        _SM_LEFT, 296, _SM_PITCH * _SM_COLUMNS - 3, 24, stroke=RULE, label="GPU memory, shared by all SMs"
    )
    magnified = _SM_LEFT + _SM_PITCH * (min(blocks, _SM_COLUMNS) - 1)
    canvas.rect(magnified - 1, _TOP - 1, 19, 19, fill="none", stroke=INK, thickness=2)
    canvas.arrow(magnified + 20, _TOP + 8, _BLOCK_LEFT - 8, _TOP + 8, dashed=True)


def _block(canvas: Canvas, threads: int) -> None:
    last_warp = (threads - 1) // WARP
    for thread in range(threads):
        warp, lane = divmod(thread, WARP)
        fill = _BUSY if warp == last_warp else tint(_BUSY, 0.4)
        canvas.rect(_BLOCK_LEFT + _THREAD_PITCH * lane, _TOP + _WARP_PITCH * warp, 5, 8, fill=fill, radius=1)
    canvas.text(_BLOCK_LEFT, _TOP + _WARP_PITCH * last_warp + 26, f"Each row is a warp of {WARP} threads.")

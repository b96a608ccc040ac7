"""Reading MLLP frames with python-hl7, keeping enough of an invalid one to acknowledge it."""

from asyncio import IncompleteReadError, LimitOverrunError
from typing import Any, NamedTuple

from hl7.mllp import InvalidBlockError, MessageTooLargeError, MLLPStreamReader
from hl7.mllp.streams import START_BLOCK

from afterward.runtime.metrics import MLLP_ERRORS

_HEAD_BYTES = 8192


class Frame(NamedTuple):
    """The content of a frame. If `is_too_large`, `data` is only its beginning."""

    data: bytes
    is_too_large: bool = False


class FrameReader(MLLPStreamReader):  # type: ignore[misc]
    """Reads frames whose content is at most `max_frame_bytes` long."""

    def __init__(self, max_frame_bytes: int) -> None:
        super().__init__(max_frame_bytes + len(START_BLOCK))
        self._raw_block: bytes | None = None
        self.is_disconnected = False
        """True once the peer has closed the connection, even if unread frames remain."""

    def feed_eof(self) -> None:
        self.is_disconnected = True
        super().feed_eof()

    def set_exception(self, exc: Exception) -> None:
        self.is_disconnected = True
        super().set_exception(exc)

    async def readuntil(self, separator: Any) -> bytes:
        """Read as `StreamReader` does, recording the block, which `readblock` discards if it is invalid."""
        try:
            block: bytes = await super().readuntil(separator)
        except LimitOverrunError:
            self._raw_block = self._raw_block or bytes(self._buffer[:_HEAD_BYTES])
            raise
        self._raw_block = self._raw_block or block.removesuffix(separator)
        return block

    async def read_frame(self) -> Frame | None:
        """Return the next frame, or None at the end of the stream. Framing errors are counted.

        A frame that lacks its end bytes is discarded without an ACK, since its message may be truncated.
        """
        self._raw_block = None
        try:
            data: bytes = await self.readblock()
        except IncompleteReadError as error:
            if error.partial.strip():
                MLLP_ERRORS.labels("incomplete").inc()
            return None
        except MessageTooLargeError:
            MLLP_ERRORS.labels("too_large").inc()
            return Frame((self._raw_block or b"").lstrip(), is_too_large=True)
        except InvalidBlockError:  # Only the start byte is missing, so the parser decides.
            MLLP_ERRORS.labels("unframed").inc()
            return Frame(self._raw_block or b"")
        if (self._raw_block or b"").partition(START_BLOCK)[0].strip():
            MLLP_ERRORS.labels("unframed").inc()
        # A start byte alone may be a line break in pasted text. Before an MSH, it starts a new frame.
        if (restart_index := data.rfind(START_BLOCK + b"MSH")) > 0:
            MLLP_ERRORS.labels("incomplete").inc()
            return Frame(data[restart_index + 1 :])
        return Frame(data)

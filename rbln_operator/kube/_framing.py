"""Where one event of a watch ends and the next begins."""

from typing import Protocol

from ._errors import Malformed

LONGEST_FRAME = 64 * 2**20
_PREFIX = 4


class Framing(Protocol):
    def split(self, chunk: bytes) -> list[bytes]:
        """The frames that this chunk completes. Raises `Malformed` past `LONGEST_FRAME`."""

    def is_midway(self) -> bool:
        """Whether a frame has begun and not ended."""


def framing_of(content_type: str) -> Framing:
    return _Counted() if content_type.endswith(".protobuf") else _Lines()


class _Lines:
    """JSON: a frame is a line that is not blank."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def split(self, chunk: bytes) -> list[bytes]:
        *lines, rest = chunk.split(b"\n")
        _limit(len(self._unfinished) + len(lines[0] if lines else rest))
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished = bytearray()
        self._unfinished += rest
        return [line for line in lines if line and not line.isspace()]

    def is_midway(self) -> bool:
        return bool(self._unfinished.strip())


class _Counted:
    """Protobuf: a frame follows its length, which has four bytes, the highest first."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def split(self, chunk: bytes) -> list[bytes]:
        data, frames, start = self._unfinished, [], _PREFIX
        data += chunk
        while start <= len(data):
            _limit(length := int.from_bytes(data[start - _PREFIX : start]))
            if start + length > len(data):
                break
            frames.append(bytes(data[start : start + length]))
            start += length + _PREFIX
        del data[: start - _PREFIX]
        return frames

    def is_midway(self) -> bool:
        return bool(self._unfinished)


def _limit(length: int) -> None:
    if length > LONGEST_FRAME:
        raise Malformed(f"an event is longer than {LONGEST_FRAME >> 20} MiB")

"""Keeps the start and end of two streams, in the JSON form of Go's outcome.Output."""

import base64
import hashlib

from . import Json

KEEP = 64 << 10


class Stream:
    def __init__(self) -> None:
        self.data = bytearray()
        self.total = 0
        self.hash = hashlib.sha256()


class Capture:
    def __init__(self, folder: str = "", limit: int = 0) -> None:
        """The first `limit` bytes of each stream also go to a file in `folder`, named by the stream's index."""
        self.folder, self.limits = folder, [limit, limit]
        self.streams = (Stream(), Stream())
        # A turn is an unbroken stretch of output from one stream: [stream index, start offset, end offset].
        self.turns: list[list[int]] = []

    def kept(self, turn: list[int]) -> int:
        index, start, end = turn
        tail = max(self.streams[index].total - KEEP, KEEP)
        return max(min(end, KEEP) - start, 0) + max(end - max(start, tail), 0)

    def write(self, index: int, data: bytes) -> None:
        stream = self.streams[index]
        if not self.turns or self.turns[-1][0] != index:
            self.turns.append([index, stream.total, stream.total])
        if (room := self.limits[index] - stream.total) > 0:
            try:
                with open(f"{self.folder}/{index}", "ab") as file:
                    file.write(data[:room])
            except OSError:  # the host finds the file short, and says so
                self.limits[index] = 0
        stream.total += len(data)
        self.turns[-1][2] = stream.total
        stream.hash.update(data)
        stream.data += data
        del stream.data[KEEP:-KEEP]
        if len(self.turns) > 5 * KEEP:
            self.turns = [turn for turn in self.turns if self.kept(turn)]

    def output(self) -> Json:
        lengths = [0]
        for turn in self.turns:
            if size := self.kept(turn):
                if turn[0] == len(lengths) % 2:
                    lengths.append(0)
                lengths[-1] += size
        order = bytearray()
        for length in lengths if lengths != [0] else []:
            while length >= 0x80:
                order.append(length & 0x7F | 0x80)
                length >>= 7
            order.append(length)
        streams = [
            {"data": base64.b64encode(s.data).decode(), "dropped": s.total - len(s.data), "sha256": s.hash.hexdigest()}
            for s in self.streams
        ]
        return {"streams": streams, "order": base64.b64encode(order).decode()}

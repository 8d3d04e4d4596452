"""HTTP/1.1 framing, shared by the client and the engine. It is strict, as it judges the router."""

LAST_CHUNK = b"0\r\n\r\n"
PIECE_BYTES = 1 << 16


class Truncated(ConnectionError):
    """The peer closed the connection before the end of a message."""


class Headers(list):
    """(name, value) pairs in wire order and wire case. Look-ups ignore case."""

    def values(self, name):
        return [value for key, value in self if key.lower() == name.lower()]

    def get(self, name):
        """The value of a header that may appear at most once, or None."""
        values = self.values(name)
        assert len(values) <= 1, f"{name} is repeated: {values}"
        return values[0] if values else None


def pairs(headers):
    """Tests give headers as a dict, or as pairs where a name repeats."""
    return Headers(headers.items() if isinstance(headers, dict) else headers)


def authority(host, port):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def head_bytes(first_line, headers):
    lines = [first_line, *(f"{name}: {value}" for name, value in headers), "", ""]
    return "\r\n".join(lines).encode("latin-1")


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def read_line(stream):
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise Truncated(f"closed after {line!r}, where a line should be")
    assert line.endswith(b"\r\n"), f"bare line feed in {line!r}"
    return line[:-2].decode("latin-1")


def read_headers(stream):
    headers = Headers()
    while line := read_line(stream):
        name, colon, value = line.partition(":")
        assert colon, f"not a header: {line!r}"
        headers.append((name, value.strip(" \t")))
    return headers


def body_pieces(stream, headers, *, until_close):
    """Yields a body as it arrives. With no framing header it is empty, or runs `until_close`."""
    length = headers.get("content-length")
    if headers.get("transfer-encoding") == "chunked":
        assert length is None, "both Content-Length and Transfer-Encoding"
        while size := int(read_line(stream), 16):
            yield from _counted_pieces(stream, size)
            assert read_line(stream) == "", "a chunk is longer than its stated size"
        read_headers(stream)
    elif length is not None:
        yield from _counted_pieces(stream, int(length))
    elif until_close:
        while piece := stream.read1(PIECE_BYTES):
            yield piece


def _counted_pieces(stream, count):
    while count:
        piece = stream.read1(min(count, PIECE_BYTES))
        if not piece:
            raise Truncated(f"closed with {count} bytes of the body to go")
        count -= len(piece)
        yield piece

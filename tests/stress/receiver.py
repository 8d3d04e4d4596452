"""Reading from a socket cheaply."""

import asyncio


class Receiver(asyncio.BufferedProtocol):
    """Calls `data_received`, without the 256 KiB that a plain protocol allocates for each read."""

    _space = memoryview(bytearray(1 << 16))  # Shared, since one loop runs at a time.

    def get_buffer(self, _):
        return self._space

    def buffer_updated(self, length):
        self.data_received(bytes(self._space[:length]))

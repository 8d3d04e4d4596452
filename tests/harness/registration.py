"""Engines' side of `--vllm-discovery-address`."""

import threading

import msgpack
import zmq

REPEAT_SECS = 0.5


def registration(engine, role, rank=None, **fields):
    """What `engine` says of itself. `role` is "P" or "D"; `fields` add to or replace the rest."""
    address = engine.url.removeprefix("http://") + ("" if rank is None else f"@{rank}")
    return {"type": role, "http_address": address, "zmq_address": f"kv-of-{address}", **fields}


class Registrar:
    """A connection to the router's registration socket. Its messages arrive in order."""

    def __init__(self, router):
        self._router = router
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        self._socket.connect(router.wait_for_output(r"registrations on (tcp://[\d.]+:\d+)\s")[1])
        self._repeated = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._repeater = threading.Thread(target=self._repeat, daemon=True)
        self._repeater.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._repeater.join()
        self._context.destroy(linger=0)

    def send(self, *messages):
        """Sends each once. Bytes go as they are, and anything else as MessagePack."""
        with self._lock:
            for message in messages:
                self._socket.send(message if isinstance(message, bytes) else msgpack.packb(message))

    def keep(self, *messages):
        """Sends them now and again and again, as a running engine does."""
        self._repeated += messages
        self.send(*messages)

    def wait_for_targets(self, *names):
        """Waits until the router's targets are exactly these, and are all healthy."""

        def health():
            samples = self._router.metrics().select("vllm_router_worker_health")
            return {sample.labels["worker"]: sample.value for sample in samples}

        self._router.wait_until(lambda: health() == dict.fromkeys(names, 1), f"targets {names}")

    def _repeat(self):
        while not self._closing.wait(REPEAT_SECS):
            self.send(*self._repeated)

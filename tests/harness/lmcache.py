"""A scripted LMCache worker, and the router's options and ports that go with it."""

import hashlib
import random
import re

import msgpack
import zmq

from .bodies import MODEL
from .waiting import PATIENCE_SECS

CPU, DISK = "LocalCPUBackend", "LocalDiskBackend"
CHUNK = 16
COMPLETIONS = "/v1/completions"

# For `start_router`. The scripted worker hashes its chunks this way.
OPTIONS = {
    "lmcache_controller_port": 0,
    "lmcache_controller_reply_port": 0,
    "lmcache_hash_algorithm": "sha256_cbor",
    "lmcache_hash_seed": "0",
    "lmcache_chunk_size": CHUNK,
}


def controller_addresses(router):
    """HOST:PORT for each of "reports", "requests" and "heartbeats" that the router listens for."""
    return dict(re.findall(r"taking LMCache (\w+) on tcp://(\S+)", router.output))


def instance_settings(**engines):
    """Arguments that give each named instance to an engine."""
    return ["--lmcache-instance", *(f"{name}={engine.url}" for name, engine in engines.items())]


def token_ids(seed, count):
    return random.Random(str(seed)).choices(range(150_000), k=count)


def completion(tokens, model=MODEL):
    return {"model": model, "prompt": tokens, "max_tokens": 1}


def _cbor_head(major, value):
    if value < 24:
        return bytes([major << 5 | value])
    width = sum(value >= 1 << bits for bits in (8, 16, 32))
    return bytes([major << 5 | 24 + width]) + value.to_bytes(1 << width)


def _fold(encoded):
    return int.from_bytes(hashlib.sha256(encoded).digest()[:8])


def chunk_keys(tokens):
    """The keys of the whole chunks, under OPTIONS."""
    keys = [_fold(_cbor_head(3, 1) + b"0")]
    for end in range(CHUNK, len(tokens) + 1, CHUNK):
        ids = b"".join(_cbor_head(0, token) for token in tokens[end - CHUNK : end])
        parts = [_cbor_head(4, 3), _cbor_head(0, keys[-1]), _cbor_head(4, CHUNK), ids]
        keys.append(_fold(b"".join(parts) + _cbor_head(4, 0)))
    return keys[1:]


class Worker:
    """Sends only what a test tells it to, and returns when the router has dealt with it."""

    def __init__(self, router, instance, *, rank=0, ip="127.0.0.1", peer_url=None):
        self.router = router
        self.identity = {"instance_id": instance, "worker_id": rank}
        self.details = {"ip": ip, "port": 8001, "peer_init_url": peer_url}
        self.sequences = {CPU: 0, DISK: 0}
        self._sockets = []
        addresses = controller_addresses(router)
        self.reports = self.connect(zmq.PUSH, addresses["reports"])
        if "requests" in addresses:
            self.requests = self.heartbeats = self.connect(zmq.DEALER, addresses["requests"])

    def connect(self, kind, address):
        self._sockets.append(socket := zmq.Context.instance().socket(kind))
        socket.linger, socket.ipv6 = 0, address.startswith("[")
        socket.rcvtimeo = socket.sndtimeo = PATIENCE_SECS * 1000
        socket.connect(f"tcp://{address}")
        return socket

    def close(self):
        for socket in self._sockets:
            socket.close()

    def encode(self, tag, **fields):
        return msgpack.packb({"type": tag, **self.identity, **fields})

    def push_frames(self, *frames):
        def received():
            return self.router.metrics().total("kvroute_feed_messages_total", feed="lmcache")

        goal = received() + len(frames)
        self.reports.send_multipart(frames)
        self.router.wait_until(lambda: received() >= goal, "the router to read a report")

    def push(self, tag, **fields):
        self.push_frames(self.encode(tag, **fields))

    def ask_frame(self, frame, socket=None):
        socket = socket or self.requests
        socket.send_multipart([b"", frame])
        empty, reply = socket.recv_multipart()
        assert empty == b""
        return msgpack.unpackb(reply)

    def ask(self, tag, **fields):
        return self.ask_frame(self.encode(tag, **fields))

    def register(self):
        """Starts as a new process would, and returns where it was told to send heartbeats."""
        self.sequences = {CPU: 0, DISK: 0}
        url = self.ask("RegisterMsg", **self.details)["extra_config"]["heartbeat_url"]
        if url in controller_addresses(self.router).values():
            self.heartbeats = self.connect(zmq.DEALER, url)
        return url

    def deregister(self):
        self.push("DeRegisterMsg", ip=self.details["ip"], port=self.details["port"])

    def heartbeat(self):
        """Returns whether the router asked for a full sync."""
        reply = self.ask_frame(self.encode("HeartbeatMsg", **self.details), self.heartbeats)
        return [command["command_type"] for command in reply["commands"]] == ["full_sync"]

    def operate(self, operation, keys, location=CPU):
        numbered = enumerate(keys, self.sequences[location])
        operations = [{"op_type": operation, "key": key, "seq_num": n} for n, key in numbered]
        self.sequences[location] += len(keys)
        self.push("BatchedKVOperationMsg", location=location, operations=operations)

    def admit(self, keys, location=CPU):
        self.operate("admit", keys, location)

    def evict(self, keys, location=CPU):
        self.operate("evict", keys, location)

    def start_sync(self, batch_count, sync_id="sync"):
        fields = {"sync_id": sync_id, "total_keys": 0, "batch_count": batch_count}
        return self.ask("FullSyncStartMsg", location=CPU, **fields)["accepted"]

    def send_batch(self, batch_id, keys, sync_id="sync"):
        self.push("FullSyncBatchMsg", location=CPU, sync_id=sync_id, batch_id=batch_id, keys=keys)

    def sync_status(self, sync_id="sync"):
        return self.ask("FullSyncStatusMsg", sync_id=sync_id)

    def sync(self, keys):
        assert self.start_sync(1)
        self.send_batch(0, keys)
        self.push("FullSyncEndMsg", location=CPU, sync_id="sync", actual_total_keys=len(keys))
        assert self.sync_status()["can_exit_freeze"]

    def look_up(self, keys):
        """The instance, location, count of chunks and URL of the best peer."""
        [layout] = self.ask("BatchedP2PLookupMsg", hashes=keys)["layout_info"]
        return layout

"""A scripted publisher of KV events, and the events that it sends."""

import hashlib
import random
import threading
from itertools import count

import msgpack
import zmq

from .bodies import MODEL
from .waiting import PATIENCE_SECS

COMPLETIONS = "/v1/completions"
BLOCK = 16
END = b"\xff" * 8
ANY_PORT = "tcp://127.0.0.1:*"
POSITIONS = {
    "BlockStored": [
        *("block_hashes", "parent_block_hash", "token_ids", "block_size", "lora_id", "medium"),
        *("lora_name", "extra_keys", "group_idx", "kv_cache_spec_kind"),
    ],
    "BlockRemoved": ["block_hashes", "medium", "group_idx"],
    "AllBlocksCleared": [],
}
KVAWARE = {"policy": "kvaware", "kv_aware_threshold": 1}  # For `start_router`.
CLEARED = {"type": "AllBlocksCleared"}


def tokens(seed, blocks, size=BLOCK):
    """Token ids that are the same for one seed, and start the same whatever their number."""
    source = random.Random(str(seed))
    return [source.randrange(100_000) for _ in range(blocks * size)]


def hashes(ids, size=BLOCK, scope=None):
    """What an engine might call each block of a prompt."""
    digest, names = str(scope).encode(), []
    for start in range(0, len(ids), size):
        digest = hashlib.sha256(digest + str(ids[start : start + size]).encode()).digest()
        names.append(int.from_bytes(digest[-8:], "big"))
    return names


def stored(ids, first=0, size=BLOCK, scope=None, **fields):
    """Announces the blocks of a prompt, from block `first` on."""
    names = hashes(ids, size, scope)
    return {
        "type": "BlockStored",
        "block_hashes": names[first:],
        "parent_block_hash": names[first - 1] if first else None,
        "token_ids": ids[first * size :],
        "block_size": size,
        "lora_id": None,
        "medium": "GPU",
        **fields,
    }


def removed(ids, first=0, **fields):
    return {"type": "BlockRemoved", "block_hashes": hashes(ids)[first:], "medium": "GPU", **fields}


def as_array(event):
    return [event["type"], *(event.get(name) for name in POSITIONS[event["type"]])]


def holder_of(router, ids, model=MODEL, **fields):
    """Under kvaware, the URL of the engine credited with the prompt, or None."""
    hit = "kvaware/primary/cache_hit"
    before = router.metrics().decisions()[hit]
    url = router.served_by(COMPLETIONS, {"model": model, "prompt": ids, **fields})
    return url if router.metrics().decisions()[hit] > before else None


class Publisher:
    """One rank's sockets. `old` gives arrays for events and no topic in replies to a replay.

    Tests may change `sequence`, and `history`, which is what a replay sends. A replay waits until
    `replay_allowed` is set, and leaves out the numbers in `lost_in_replay` once.
    """

    def __init__(self, *, connect_to=None, topic="", rank=0, old=False, bind=ANY_PORT):
        self.topic, self.rank, self.old = topic.encode(), rank, old
        self.sequence, self.history = 0, {}
        self.replay_requests, self.lost_in_replay = [], set()
        self.replay_allowed = threading.Event()
        self.replay_allowed.set()
        self.endpoint = self.replay_endpoint = bind
        self._connect_to = connect_to
        self._clock = count(1)
        self._open()

    def _open(self):
        self._context = zmq.Context()
        self._context.linger = 0
        self._context.rcvtimeo = PATIENCE_SECS * 1000
        self._context.sndhwm = 0
        self._context.ipv6 = "[" in self.endpoint
        self._live = self._context.socket(zmq.XPUB)  # Unlike PUB, it sees who subscribes.
        if self._connect_to:
            self._live.connect(self._connect_to)
        else:
            self._live.bind(self.endpoint)
            self.endpoint = self._live.last_endpoint.decode()

        replay = self._context.socket(zmq.ROUTER)
        replay.rcvtimeo = -1
        replay.bind(self.replay_endpoint)
        self.replay_endpoint = replay.last_endpoint.decode()
        threading.Thread(target=self._serve_replays, args=(replay,), daemon=True).start()

    def close(self):
        self.replay_allowed.set()
        self._live.close()
        self._context.term()

    def start_again(self):
        """Forgets everything as a new process would, but keeps the connections."""
        self.sequence, self.history = 0, {}

    def restart(self):
        self.close()
        self.start_again()
        self._open()

    def wait_for_subscriber(self):
        while self._live.recv() != b"\x01":
            pass

    def wait_until_unsubscribed(self):
        while self._live.recv() != b"\x00":
            pass

    def record(self, *events):
        """Numbers a batch and keeps it for replay, as if it were lost on the way."""
        encoded = [as_array(event) if self.old else event for event in events]
        self.history[self.sequence] = msgpack.packb([float(next(self._clock)), encoded, self.rank])
        self.sequence += 1
        return self.sequence - 1

    def send(self, sequence, payload=None):
        payload = self.history[sequence] if payload is None else payload
        self.send_frames(self.topic, sequence.to_bytes(8, "big"), payload)

    def send_frames(self, *frames):
        self._live.send_multipart(frames)

    def publish(self, *events):
        self.send(self.record(*events))

    def _serve_replays(self, socket):
        try:
            while True:
                client, _, number = socket.recv_multipart()
                first = int.from_bytes(number, "big")
                history = self.history.copy()
                self.replay_requests.append(first)
                self.replay_allowed.wait()

                lost, self.lost_in_replay = self.lost_in_replay, set()
                head = [client, b""] if self.old else [client, b"", self.topic]
                for sequence, payload in history.items():
                    if sequence >= first and sequence not in lost:
                        socket.send_multipart([*head, sequence.to_bytes(8, "big"), payload])
                socket.send_multipart([*head, END, b""])
        except zmq.ContextTerminated:
            socket.close()

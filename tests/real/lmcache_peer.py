"""Runs in LMCache's environment: the package's own worker, batching and token database.

It takes the worker's settings as a JSON argument, then one JSON command a line, and answers each
with a line. What stands in for the cache engine holds keys and no tensors.
"""

import asyncio
import importlib.abc
import importlib.machinery
import importlib.util
import json
import os
import sys
import types
from pathlib import Path
from unittest.mock import MagicMock

import msgspec

# Gigabytes of packages that are imported along the way, and play no part in keys or messages.
ABSENT = {"torch", "transformers", "numpy", "numba", "requests", "aiohttp", "cachetools", "cpuinfo"}

# Importing this package would load every storage backend, and their compiled extensions.
UNRUN_PACKAGE = ".v1.storage_backend"

# LMCache takes its digests and its root from these, and needs nothing else of vLLM.
REAL_IN_VLLM = ["vllm.utils.hashing", "vllm.v1.core.kv_cache_utils"]


class Placeholder(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        is_class = name[0].isupper() or name == "dtype"
        value = (
            type(name, (), {}) if is_class else MagicMock(**{"is_available.return_value": False})
        )
        setattr(self, name, value)
        return value


class Placeholders(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        package = name.partition(".")[0]
        if package in ABSENT:
            return importlib.util.spec_from_loader(name, self, is_package=True)
        if not name.endswith(UNRUN_PACKAGE) and (package != "vllm" or name in REAL_IN_VLLM):
            return None
        if spec := importlib.machinery.PathFinder.find_spec(name, path):
            spec.loader = self
        return spec

    def create_module(self, spec):
        leads_to_real = any(real.startswith(f"{spec.name}.") for real in REAL_IN_VLLM)
        if leads_to_real or spec.name.endswith(UNRUN_PACKAGE):
            return types.ModuleType(spec.name)
        return Placeholder(spec.name)

    def exec_module(self, module):
        pass


def load(name):
    """One of LMCache's modules, from the first place where some release has kept it."""
    for package in ["lmcache.inprocess.v1", "lmcache.v1"]:
        try:
            return importlib.import_module(f"{package}.{name}")
        except ModuleNotFoundError as error:
            if not f"{package}.{name}".startswith(error.name):
                raise
    return None


def make_metadata(rank, ranks):
    shared = {"model_name": "model", "world_size": ranks, "worker_id": rank}
    shared |= {"kv_dtype": None, "kv_shape": (1, 2, 256, 1, 1)}
    if module := load("metadata"):
        return module.LMCacheMetadata(**shared, local_world_size=ranks, local_worker_id=rank)
    return importlib.import_module("lmcache.config").LMCacheEngineMetadata(**shared, fmt="vllm")


def keep_to_loopback(module):
    """The worker would listen on every interface, and name the address of its default route."""
    open_socket = module.get_zmq_socket
    module.get_ip = lambda: "127.0.0.1"
    module.get_zmq_socket = lambda context, address, **options: open_socket(
        context, address.replace("*", "127.0.0.1"), **options
    )


def record_samples(folder):
    """Keeps the bytes of the first message of each type that the folder lacks."""
    encode = msgspec.msgpack.encode
    folder.mkdir(parents=True, exist_ok=True)

    def encode_and_keep(message):
        encoded, path = encode(message), folder / f"{type(message).__name__}.msgpack"
        if not path.exists():
            path.write_bytes(encoded)
        return encoded

    msgspec.msgpack.encode = encode_and_keep


class Peer:
    """To the worker, this is the cache engine and its CPU backend. Its methods are the commands."""

    def __init__(self, settings):
        self.storage_manager = self.local_cpu_backend = self
        self.keys, self.freezes = set(), []
        self.messages = load("cache_controller.message")
        self.config = load("config").LMCacheEngineConfig.from_defaults(**settings)
        self.metadata = make_metadata(rank=0, ranks=1)
        self.database = load("token_database").ChunkedTokenDatabase(self.config, self.metadata)

    def __str__(self):
        return "LocalCPUBackend"

    def get_keys(self):
        return [types.SimpleNamespace(chunk_hash=key) for key in self.keys]

    def freeze(self, frozen):
        self.freezes.append(frozen)

    def start(self):
        module = load("cache_controller.worker")
        keep_to_loopback(module)
        self.worker = module.LMCacheWorker(self.config, self.metadata, self)
        batching = load("storage_backend.batched_message_sender").BatchedMessageSender
        self.sender = batching(self.metadata, self.config, str(self), self.worker)

    def hash(self, tokens):
        return [key for _, _, key in self.database.process_tokens(tokens, make_key=False)]

    def admit(self, tokens):
        for key in self.hash(tokens):
            self.keys.add(key)
            self.sender.add_kv_op(self.messages.OpType.ADMIT, key)

    def evict(self, tokens):
        for key in self.hash(tokens):
            self.keys.discard(key)
            self.sender.add_kv_op(self.messages.OpType.EVICT, key)

    def look_up(self, tokens):
        request = self.messages.BatchedP2PLookupMsg(
            hashes=self.hash(tokens), instance_id=self.config.lmcache_instance_id, worker_id=0
        )
        reply = self.worker.async_put_and_wait_msg(request)
        return asyncio.run_coroutine_threadsafe(reply, self.worker.loop).result(10).layout_info

    def count_syncs(self):
        return self.freezes.count(False)

    def deregister(self):
        self.worker.deregister()


def main():
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.meta_path.insert(0, Placeholders())
    if "SAMPLES" in os.environ:
        record_samples(Path(os.environ["SAMPLES"]))

    peer = Peer(json.loads(sys.argv[1]))
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        print(json.dumps(getattr(peer, command)(*arguments)), file=answers)


if __name__ == "__main__":
    main()

"""Runs an engine package's own event publisher, in the environment that has the package.

Usage: vllm_publisher.py PACKAGE SETTINGS. Each line of input is a batch's events as JSON, and is
answered, once it has gone out, with the payload in hexadecimal.

Only the publisher's module is loaded. The rest of the package needs a GPU build of PyTorch, and
lends it nothing but a logger, settings classes and address helpers, which are mocked.
"""

import importlib.util
import json
import sys
import sysconfig
from pathlib import Path
from unittest.mock import MagicMock

MODULES = {
    "vllm": "vllm/distributed/kv_events.py",
    "sglang": "sglang/srt/disaggregation/kv_events.py",
}
MOCKED = [
    "vllm.config.ec_events",
    "vllm.config.kv_events",
    "vllm.logger",
    "vllm.utils.network_utils",
    "vllm.v1.core.kv_cache_utils",
    "sglang.srt.runtime_context",
    "sglang.srt.utils.network",
]


def load(package):
    sys.modules.update({name: MagicMock() for name in MOCKED})
    sys.modules["pydantic"] = MagicMock(BaseModel=object)
    path = Path(sysconfig.get_path("purelib"), MODULES[package])
    spec = importlib.util.spec_from_file_location("kv_events", path)
    module = sys.modules["kv_events"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def main(package, settings):
    module = load(package)
    publisher = module.ZmqEventPublisher(0, **json.loads(settings))
    for number, line in enumerate(sys.stdin):
        events = [getattr(module, fields.pop("type"))(**fields) for fields in json.loads(line)]
        publisher.publish(module.KVEventBatch(1.0 + number, events))
        publisher._event_queue.join()
        print(publisher._buffer[-1][-1].hex(), flush=True)
    publisher.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])

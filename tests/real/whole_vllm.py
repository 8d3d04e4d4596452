"""A whole vLLM on loopback, with no GPU.

The front end, chat templates, scheduler, prefix cache, metrics and KV events are those of vLLM's
own wheel. Only the worker is ours, from the plug-in in `vllm_plugin/`.
"""

import json
import math
import os
import signal
import subprocess
import tempfile
import venv
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import snapshot_download

from downloads import CACHE
from harness import Client, Metrics, Process, reserve_port

VERSION = "0.36.0"  # The plug-in uses vLLM's inner interfaces, which change between releases.
INSTALLATION = CACHE / f"whole-vllm-{VERSION}"
CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHECKPOINT_FILES = ["*.json", "model.safetensors", "merges.txt"]
HOST = "127.0.0.1"
MODEL = "smollm2"
BLOCK_TOKENS = 16
CACHE_BLOCKS = 256
START_SECS = 600  # The first start compiles vLLM's Python modules, perhaps on a busy machine.

FLAGS = [
    *("--served-model-name", MODEL, "--dtype", "float32", "--enforce-eager"),
    *("--block-size", BLOCK_TOKENS, "--num-gpu-blocks-override", CACHE_BLOCKS),
    *("--max-model-len", 2048, "--max-num-batched-tokens", 512),
    *("--enable-prompt-tokens-details", "--enable-server-load-tracking"),
]

ENVIRONMENT = {
    "PYTHONPATH": Path(__file__).with_name("vllm_plugin"),
    "PYTHONDONTWRITEBYTECODE": "",  # Without stored bytecode, every start would be a first start.
    "OMP_NUM_THREADS": 1,
    "VLLM_CACHE_ROOT": INSTALLATION / "cache",
    "VLLM_SERVER_DEV_MODE": 1,  # This opens /pause, /sleep and /reset_prefix_cache.
    # The rest keep the engine on loopback.
    "VLLM_HOST_IP": HOST,
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": 1,
    "DO_NOT_TRACK": 1,
    "HF_HUB_DISABLE_TELEMETRY": 1,
    "HF_HUB_OFFLINE": 1,
}


class StepTimes(NamedTuple):
    """How long a step takes when the worker sleeps instead of running the model."""

    step_secs: float = 0.012
    prefill_tokens_per_sec: float = 12000
    secs_per_million_context_tokens: float = 0.03
    attention_tokens: float = math.inf  # A prompt token at this position takes twice as long.


QUICK_STEPS = StepTimes(step_secs=0.002)
STALLED = StepTimes(step_secs=3600)
RUN_THE_MODEL = None


def install():
    """Returns the `vllm` program, which has a virtual environment of its own of about 9 GB."""
    if not (INSTALLATION / "ready").exists():
        venv.create(INSTALLATION, with_pip=True, clear=True)
        pip = [INSTALLATION / "bin" / "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--no-compile", f"vllm=={VERSION}"], check=True)
        (INSTALLATION / "ready").touch()
    return INSTALLATION / "bin" / "vllm"


def download_checkpoint():
    return snapshot_download(CHECKPOINT, allow_patterns=CHECKPOINT_FILES, cache_dir=CACHE / "hub")


def kv_event_flags(*engines):
    """The router's flags for following these engines' KV events."""
    return [
        *("--kv-event-source", *(f"{e.url}={e.events_endpoint}" for e in engines)),
        *("--kv-event-replay-source", *(f"{e.url}={e.replay_endpoint}" for e in engines)),
    ]


class WholeVllm(Process):
    """Keeps its URL and its event endpoints over restarts, until `close`.

    `flags` come after the usual ones, and so override them.
    """

    models = [MODEL]

    def __init__(self, program, checkpoint, log_path, *, flags=(), environment=None):
        # The reservation keeps other programs off the port while the engine is down.
        self._reservation = reserve_port(HOST)
        self.host, self.port = self._reservation.getsockname()
        self.url = f"http://{HOST}:{self.port}"

        # vLLM binds a TCP port for events only on every interface, so these are Unix sockets.
        # Their paths must be short, which pytest's temporary paths are not.
        self._folder = tempfile.TemporaryDirectory()
        self.events_endpoint = f"ipc://{self._folder.name}/events"
        self.replay_endpoint = f"ipc://{self._folder.name}/replay"
        self._step_times_path = Path(self._folder.name) / "step-times.json"
        self.set_step_times(QUICK_STEPS)

        events = {
            "enable_kv_cache_events": True,
            "publisher": "zmq",
            "endpoint": self.events_endpoint,
            "replay_endpoint": self.replay_endpoint,
        }
        variables = {
            **ENVIRONMENT,
            "KVROUTE_STEP_TIMES_FILE": self._step_times_path,
            "VLLM_RPC_BASE_PATH": self._folder.name,  # A killed engine leaves its sockets behind.
            **(environment or {}),
        }
        self._command = [
            *("env", *(f"{name}={value}" for name, value in variables.items())),
            *(program, "serve", checkpoint, "--host", HOST, "--port", self.port, *FLAGS),
            *("--kv-events-config", json.dumps(events), *flags),
        ]
        self._log_path = log_path
        self.start()

    def __repr__(self):
        return f"<WholeVllm {self.url}>"

    def start(self):
        """Starts a new process, with an empty cache and log. `wait_until_ready` waits for it."""
        super().__init__(self._command, self._log_path)

    def wait_until_ready(self):
        self.wait_until(self.is_healthy, "vLLM to start", START_SECS)

    def restart(self):
        self.kill()
        self.start()
        self.wait_until_ready()

    def kill(self):
        """Kills the front end and its children at once, as the loss of a machine would."""
        children = self._children()
        self._child.kill()
        for child in children:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        self._child.wait()

    def kill_core(self):
        """Kills the process that schedules and runs the model, and leaves the front end to cope."""
        (core,) = (pid for pid, title in self._children().items() if "EngineCore" in title)
        os.kill(core, signal.SIGKILL)

    def close(self):
        self.kill()
        self._reservation.close()
        self._folder.cleanup()

    def set_step_times(self, times):
        """Takes effect at once, even on a step that has begun.

        Scripted steps leave no real keys and values in the cache. So after changing to
        `RUN_THE_MODEL`, do not send a prompt that the engine has cached, or call `reset_cache`.
        """
        unfinished = self._step_times_path.with_suffix(".partial")
        unfinished.write_text(json.dumps(times and times._asdict()))
        unfinished.replace(self._step_times_path)

    def reset_cache(self):
        """Waits for any running requests to end, since vLLM cannot free their blocks."""

        def is_reset():
            return self.request("POST", "/reset_prefix_cache").json()["success"]

        self.wait_until(is_reset, "vLLM to empty its cache")

    def is_healthy(self):
        with suppress(ConnectionError):
            return self.request("GET", "/health").status == 200
        return False

    def open_requests(self):
        """The front end's count, which unlike the metrics is current while a step is stalled.

        vLLM never counts off a stream that it broke off itself, so use only differences.
        """
        return self.request("GET", "/load").json()["server_load"]

    def metrics(self):
        return Metrics(self.request("GET", "/metrics").body.decode())

    def request(self, method, target, body=None):
        with Client(HOST, self.port) as client:
            return client.request(method, target, body)

    def _children(self):
        """Maps the id of each child process to its title."""
        if self._child.poll() is not None:
            return {}
        titles = {}
        for thread in Path(f"/proc/{self._child.pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                for pid in (thread / "children").read_text().split():
                    titles[int(pid)] = Path(f"/proc/{pid}/cmdline").read_text()
        return titles

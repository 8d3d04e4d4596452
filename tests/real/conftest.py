"""Real engines. What they need is fetched once into KVROUTE_REAL_CACHE (default: .cache/real)."""

import shutil
import subprocess
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

import pytest
import to_gguf
import whole_vllm
from cluster import Cluster
from huggingface_hub import snapshot_download
from llama_server import LlamaServer
from whole_vllm import CHECKPOINT

from downloads import CACHE


def conda_program(folder, packages, name):
    prefix = CACHE / folder
    program = prefix / "bin" / name
    if not program.exists():
        if not shutil.which("micromamba"):
            pytest.fail(f"micromamba is not on PATH; it is needed to install {folder}", False)
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", prefix]
        subprocess.run([*create, "--channel", "conda-forge", *packages.split()], check=True)
    return program


@pytest.fixture(scope="session")
def llama_program():
    return conda_program("llama.cpp", "llama.cpp=*=cpu*", "llama-server")


@pytest.fixture(scope="session")
def valkey_program():
    return conda_program("valkey", "valkey-server", "valkey-server")


@pytest.fixture(scope="session")
def kubernetes_programs():
    packages = "kubernetes-server=1.34 etcd kubernetes-helm=4.2"
    return conda_program("kubernetes", packages, "kube-apiserver").parent


@pytest.fixture(scope="module")
def cluster(kubernetes_programs, tmp_path_factory):
    with closing(Cluster(kubernetes_programs, tmp_path_factory.mktemp("cluster"))) as started:
        started.start()
        yield started


@pytest.fixture(scope="session")
def weights():
    path = CACHE / f"{Path(CHECKPOINT).name}.gguf"
    if not path.exists():
        files = snapshot_download(CHECKPOINT, allow_patterns=to_gguf.FILES, cache_dir=CACHE / "hub")
        unfinished = path.with_suffix(".partial")
        to_gguf.convert(Path(files), unfinished)
        unfinished.rename(path)
    return path


@pytest.fixture
def start_llamas(llama_program, weights, cleanup, tmp_path):
    """Starts servers with empty caches."""
    numbers = count()

    def start(number, *flags):
        servers = []
        for _ in range(number):
            log_path = tmp_path / f"llama-{next(numbers)}.log"
            server = LlamaServer(llama_program, weights, log_path, flags)
            cleanup.callback(server.terminate)
            servers.append(server)
        for server in servers:
            server.wait_until_loaded()
        return servers

    return start


@pytest.fixture(scope="session")
def checkpoint():
    return whole_vllm.download_checkpoint()


@pytest.fixture(scope="session")
def launch_vllms(checkpoint, tmp_path_factory):
    """Starts whole vLLMs side by side, which last until `stack` closes."""
    program = whole_vllm.install()

    def launch(stack, number, **options):
        engines = []
        for _ in range(number):
            log_path = tmp_path_factory.mktemp("vllm") / "vllm.log"
            engine = whole_vllm.WholeVllm(program, checkpoint, log_path, **options)
            engines.append(stack.enter_context(closing(engine)))
        for engine in engines:
            engine.wait_until_ready()
        return engines

    return launch


@pytest.fixture
def start_vllms(launch_vllms, cleanup):
    """Starts whole vLLMs for one test that needs its own `flags` or `environment`."""
    return lambda number, **options: launch_vllms(cleanup, number, **options)


@pytest.fixture(scope="session")
def shared_vllms(launch_vllms):
    with ExitStack() as stack:
        yield launch_vllms(stack, 2)


@pytest.fixture
def vllms(shared_vllms):
    """Two healthy whole vLLMs with empty caches and quick scripted steps.

    All tests share them, since a start takes half a minute. A test may leave one dead or paused.
    """
    for engine in shared_vllms:
        engine.set_step_times(whole_vllm.QUICK_STEPS)
        if not engine.is_healthy():
            engine.restart()
        assert engine.request("POST", "/resume").status == 200
        engine.reset_cache()
    return shared_vllms


@pytest.fixture
def report(capsys):
    """Prints a measured figure, also when the test passes."""

    def show(line):
        with capsys.disabled():
            print(f"\n{line}", end=" ")

    return show

"""Engines as processes that can be killed, and what the kernel knows of a process."""

import os
import re
import resource
import signal
import sys
from pathlib import Path

from harness import MODEL, Client, Process, reserve_port


def pid_of(process):
    return process._child.pid


def cpu_seconds(process):
    threads = Path(f"/proc/{pid_of(process)}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def cap_memory(process, spare):
    """Allows that much more than it has mapped, much of which it may never touch."""
    status = Path(f"/proc/{pid_of(process)}/status").read_text()
    size = 1024 * int(re.search(r"VmData:\s*(\d+)", status)[1]) + spare
    resource.prlimit(pid_of(process), resource.RLIMIT_DATA, (size, size))


def wait_until_drained(router):
    """Waits until every gauge of load is zero, the queue's too."""
    router.wait_for_metric("kvroute_requests_queued", 0)
    return router.wait_until_idle()


class EngineProcess:
    """Runs `stress.engine` on a port that stays its own across restarts."""

    models = (MODEL,)

    def __init__(self, log_folder):
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._log_path = log_folder / f"engine-{self.port}.log"
        self._process = None
        self.start()

    def start(self):
        if self._process:
            self._process.wait_for_exit()
        search_path = f"PYTHONPATH={Path(__file__).parents[1]}"
        command = ["env", search_path, sys.executable, "-m", "stress.engine", self.port]
        self._process = Process(command, self._log_path)
        self._process.wait_for_output("listening")

    def kill(self):
        """Does not wait for the exit, so that several engines can die at one moment."""
        self._process.send_signal(signal.SIGKILL)

    def hang(self):
        os.kill(pid_of(self._process), signal.SIGSTOP)

    def resume(self):
        os.kill(pid_of(self._process), signal.SIGCONT)

    def has_exited(self):
        return self._process._child.poll() is not None

    def set_mode(self, mode):
        self._command(f"/mode/{mode}")

    def drop_connections(self):
        self._command("/drop")

    def _command(self, path):
        with Client("127.0.0.1", self.port) as client:
            assert client.request("GET", path).status == 200

    def close(self):
        self.kill()
        self._process.wait_for_exit()
        self._reservation.close()

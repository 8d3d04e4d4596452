"""A child process whose output a test can watch."""

import re
import socket
import subprocess
from pathlib import Path

from .waiting import PATIENCE_SECS, wait_until


def reserve_port(host="127.0.0.1"):
    """A socket that holds a free port, refusing connections until a server binds the port too."""
    sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind((host, 0))
    return sock


class Process:
    def __init__(self, command, log_path):
        self._log_path = log_path
        with log_path.open("wb") as log:
            self._child = subprocess.Popen(
                [str(word) for word in command], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    @property
    def output(self):
        """Standard output and standard error so far."""
        return self._log_path.read_text(errors="replace")

    def wait_until(self, condition, what, timeout=PATIENCE_SECS):
        """Like `wait_until`, but fails at once if the process exits."""

        def checked():
            status = self._child.poll()
            assert status is None, f"exited with status {status} before {what}:\n{self.output}"
            return condition()

        return wait_until(checked, lambda: f"{what}:\n{self.output}", timeout)

    def wait_for_output(self, pattern, timeout=PATIENCE_SECS):
        return self.wait_until(lambda: re.search(pattern, self.output), repr(pattern), timeout)

    def resident_bytes(self, peak=False):
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+) kB", status)[1]) * 1024

    def terminate(self):
        """Sends SIGTERM and returns the exit status, which is that of a kill if it hung."""
        self._child.terminate()
        try:
            return self._child.wait(PATIENCE_SECS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            return self._child.wait()

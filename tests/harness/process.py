"""A child process whose output a test can watch."""

import os
import re
import resource
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from .waiting import PATIENCE_SECS, wait_until

# A router waits for connections that a test has left open, until it gets a second signal.
DRAIN_SECS = 0.25


def reserve_port(host="127.0.0.1", port=0):
    """A socket that holds a free port, refusing connections until a server binds the port too."""
    sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind((host, port))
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

    def mapped_files(self):
        return re.findall(r" (/.+)", Path(f"/proc/{self._child.pid}/maps").read_text())

    def limit_descriptors(self, spare):
        """Lowers the hard limit to leave `spare` more than are open now."""
        limit = self.open_descriptors() + spare
        resource.prlimit(self._child.pid, resource.RLIMIT_NOFILE, (limit, limit))

    @contextmanager
    def starved_of_descriptors(self):
        """Meanwhile the process keeps its open descriptors, and can open no more."""
        limits = resource.prlimit(self._child.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(self._child.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            yield
        finally:
            resource.prlimit(self._child.pid, resource.RLIMIT_NOFILE, limits)

    def limit_file_size(self, size):
        """Sets the soft limit, which also applies to the file that holds the process's output."""
        _, hard = resource.prlimit(self._child.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(self._child.pid, resource.RLIMIT_FSIZE, (size, hard))

    def open_descriptors(self):
        return len(os.listdir(f"/proc/{self._child.pid}/fd"))

    def send_signal(self, number):
        self._child.send_signal(number)

    def wait_for_exit(self, timeout=PATIENCE_SECS):
        return self._child.wait(timeout)

    def terminate(self):
        """Sends SIGTERM and returns the exit status, which is that of a kill if it hung."""
        self._child.terminate()
        with suppress(subprocess.TimeoutExpired):
            return self._child.wait(DRAIN_SECS)
        self._child.terminate()
        try:
            return self._child.wait(PATIENCE_SECS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            return self._child.wait()


def build_shim(source, folder):
    """Compiles a library for LD_PRELOAD."""
    library = folder / source.with_suffix(".so").name
    flags = ["-std=c17", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "-o", library, source], check=True)
    return library

"""Every command in the guides runs. Each guide starts from the router of the first deployment."""

import os
import re
import signal
import subprocess

import pytest

from harness import reserve_port
from harness.router import BINARY, REPOSITORY

GUIDES = REPOSITORY / "docs" / "guides"
FIRST = GUIDES / "first-deployment.md"

# Any command that fails ends the script, and so does an HTTP error.
PRELUDE = """
set -euo pipefail
curl() { command curl --silent --show-error --fail-with-body "$@"; }
"""


def commands_of(guide):
    blocks = re.findall(r"^```sh\n(.*?)^```", guide.read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    return "".join(blocks)


def on_ports(script, first, second):
    """The guides use the default port and the next, which need not be free here."""
    script = script.replace("30000", str(first)).replace("30001", str(second))
    script = script.replace("kvroute status", f"kvroute status http://127.0.0.1:{first}")
    return script.replace(
        "kvroute --config", f"kvroute --port {first} --prometheus-port 0 --config"
    )


@pytest.mark.parametrize(
    "guide", sorted(set(GUIDES.glob("*.md")) - {FIRST}), ids=lambda guide: guide.stem
)
def test_the_commands_of_a_guide_run(guide, tmp_path, cleanup):
    # The folder stands for a clone that has been built.
    (tmp_path / "build").symlink_to(BINARY.parent)
    script = commands_of(FIRST).replace("scripts/build\n", "") + commands_of(guide)
    ports = [cleanup.enter_context(reserve_port()).getsockname()[1] for _ in range(2)]
    script = PRELUDE + on_ports(script, *ports)

    output = tmp_path / "output"
    with output.open("w") as file:
        shell = subprocess.Popen(
            ["bash", "-c", script], cwd=tmp_path, stdout=file, stderr=file, start_new_session=True
        )
    cleanup.callback(os.killpg, shell.pid, signal.SIGKILL)

    assert shell.wait() == 0, output.read_text()
    assert "Simulated reply" in output.read_text()

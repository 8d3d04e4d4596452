"""Other people's programs, which the benchmarks and tests/real fetch once and share."""

import os
import subprocess
import sys
import venv
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("KVROUTE_REAL_CACHE", REPOSITORY / ".cache" / "real")).resolve()

# The routers on PyPI that kvroute is compared with. Each has a program of the same name.
PEER_VERSIONS = {"vllm-router": "0.1.17", "smg": "1.13.0"}


def install_peer(package: str) -> Path:
    """Returns its program, which has a virtual environment of its own."""
    version = PEER_VERSIONS[package]
    prefix = CACHE / f"{package}-{version}"
    program = prefix / "bin" / package
    if not program.exists():
        print(f"installing {package} {version} in {prefix}", file=sys.stderr, flush=True)
        venv.create(prefix, with_pip=True, clear=True)
        pip = [f"{prefix}/bin/pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, f"{package}=={version}"], check=True)
    return program

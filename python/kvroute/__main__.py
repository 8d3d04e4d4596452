"""Replaces this process with the router, which then gets signals and gives the exit status."""

import os
import ssl
import sys
from pathlib import Path


def main() -> None:
    # The wheel's OpenSSL looks for authorities where Debian keeps them, whatever this system is.
    if authorities := ssl.get_default_verify_paths().cafile:
        os.environ.setdefault("SSL_CERT_FILE", authorities)
    os.execv(Path(__file__).parent / "bin" / "kvroute", ["kvroute", *sys.argv[1:]])


if __name__ == "__main__":
    main()

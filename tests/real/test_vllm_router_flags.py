"""Every flag, policy and connector in the real vllm-router's --help is known to kvroute."""

import os
import re
import subprocess

import pytest

from downloads import install_peer
from harness import run_kvroute


@pytest.fixture(scope="module")
def their_options():
    """Each flag with its line of the help, and the lines under it."""
    command = [install_peer("vllm-router"), "--help"]
    wide = os.environ | {"COLUMNS": "1000"}
    text = subprocess.run(command, env=wide, capture_output=True, text=True, check=True).stdout
    options = dict(re.findall(r"^  (--[\w-]+)(.*(?:\n {3,}.*)*)", text, re.MULTILINE))
    assert len(options) > 60, text
    return options


def test_every_flag_is_in_our_help(their_options):
    ours = re.findall(r"(?:^  |, )(--[\w-]+)", run_kvroute("help", "all").stdout, re.MULTILINE)
    assert their_options.keys() - set(ours) == set()


def test_every_default_is_accepted(their_options):
    flags = []
    for flag, text in their_options.items():
        default = re.search(r"\(default: ([\w./]+)\)$", text)
        if default and default[1] not in ("None", "False"):
            flags += [flag, default[1]]
    assert len(flags) > 50
    result = run_kvroute("check", *flags)
    assert result.returncode == 0, result.stderr


def test_every_choice_works(their_options):
    for flag in ("--policy", "--log-level", "--kv-connector"):
        for choice in re.match(r" \{(.*?)\}", their_options[flag])[1].split(","):
            result = run_kvroute("check", flag, choice)
            assert result.returncode == 0, result.stderr

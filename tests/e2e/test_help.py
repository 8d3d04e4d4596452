"""--help and kvroute help."""

import re

import pytest

from harness import run_kvroute


def flags_in(text):
    return re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)


def listed_under(heading):
    section = run_kvroute("--help").stdout.partition(f"\n{heading}")[2].partition("\n\n")[0]
    return re.findall(r"^  (\S+)", section, re.MULTILINE)


def test_the_summary_is_short_and_warns_of_the_defaults_early():
    result = run_kvroute("--help")
    lines = result.stdout.splitlines()
    assert result.returncode == 0 and result.stdout == run_kvroute("help").stdout
    assert len(lines) <= 100 and max(map(len, lines)) <= 80
    assert "Two sets of defaults:" in lines[:12]
    assert {"check", "demo", "plan", "help"} <= set(listed_under("Subcommands"))
    assert {"--worker-urls", "--port", "--policy"} <= set(flags_in(result.stdout))


def test_the_topics_together_hold_each_of_the_routers_flags_once():
    topics = listed_under("Topics")
    assert not set(topics) & {"all", *listed_under("Subcommands")}
    found = [flag for topic in topics for flag in flags_in(run_kvroute("help", topic).stdout)]
    assert len(found) > 200
    assert found == flags_in(run_kvroute("help", "all").stdout.partition("\nOnly for")[0])


@pytest.mark.parametrize(
    ("word", "flags"),
    [
        ("--max-hold", ["--max-hold"]),
        ("max_hold", ["--max-hold"]),
        ("--max-hol", ["--max-hold"]),
        ("--routing-logic", ["--policy"]),
        ("--trace", ["--trace"]),
        ("--profile", ["--profile", "--profile"]),
    ],
)
def test_one_flag_is_explained(word, flags):
    assert flags_in(run_kvroute("help", word).stdout) == flags


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["weather"], "no topic, subcommand or flag called 'weather'"),
        ([""], "no topic, subcommand or flag called ''"),
        (["--max-holt"], "did you mean --max-hold?"),
        (["tls", "access"], "takes one topic"),
    ],
)
def test_what_has_no_help_is_refused(words, cause):
    result = run_kvroute("help", *words)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr and "Try 'kvroute --help'" in result.stderr


@pytest.mark.parametrize(
    ("command", "own_flag"),
    [
        ("check", "FLAGS"),
        ("demo", "  --no-traffic\n"),
        ("simulate", "  --find-capacity"),
        ("engines", "  --stream-interval"),
        ("status", "  --json  "),
        ("reference", "  man  "),
    ],
)
def test_a_subcommand_has_help_of_its_own(command, own_flag):
    result = run_kvroute(command, "--help")
    assert result.returncode == 0
    assert result.stdout.startswith(f"kvroute {command}: ")
    assert result.stdout == run_kvroute("help", command).stdout
    assert own_flag in result.stdout and "--worker-urls" not in result.stdout
    assert f"Try 'kvroute {command} --help'" in run_kvroute(command, "--unheard-of").stderr


def test_help_lists_the_flags_of_both_routers():
    result = run_kvroute("help", "all")
    assert result.returncode == 0
    assert set(re.findall(r"--[a-z-]+", result.stdout)) >= {
        "--host",
        "--log-format",
        "--log-level",
        "--policy",
        "--port",
        "--prometheus-host",
        "--prometheus-port",
        "--routing-logic",
        "--service-discovery",
        "--static-backends",
        "--static-models",
        "--threads",
        "--worker-urls",
    }

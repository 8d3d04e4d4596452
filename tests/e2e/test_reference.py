"""The manual page and the completion scripts, in the programs that read them."""

import re
import subprocess

import pytest

from harness import run_kvroute
from harness.waiting import PATIENCE_SECS

# Each takes the script and a line, and prints the words that Tab would offer at its end.
BASH = r"""
source "$1"
read -ra COMP_WORDS <<<"${2//=/ = }"
[[ $2 != *' ' ]] || COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_kvroute
printf '%s\n' "${COMPREPLY[@]}"
"""
FISH = "source $argv[1]; complete --do-complete $argv[2]"

# zsh completes only in its line editor, so one runs on a terminal and notes what is offered.
ZSH = r"""
cat >$1:h/.zshrc <<'END'
fpath=($ZDOTDIR $fpath)
autoload -U compinit && compinit -C
compadd() {
    local -a matches
    [[ ${@[1,(i)(-|--)]} == *-(O|A|D)\ * ]] || builtin compadd -O matches "$@"
    print -rl -- $matches >>$ZDOTDIR/offered
    builtin compadd "$@"
}
bindkey -e
zle-line-init() { print ready }
zle -N zle-line-init
END
zmodload zsh/zpty
export ZDOTDIR=$1:h
zpty editor zsh -d -i
zpty -r editor line '*ready*'
zpty -w -n editor "$2"$'\t\C-uexit\n'
while zpty -r editor line; do :; done
cat $1:h/offered && rm $1:h/offered
"""
SHELLS = {
    "bash": ["bash", "-c", BASH, "bash"],
    "zsh": ["zsh", "-fc", ZSH, "zsh"],
    "fish": ["fish", "--no-config", "-c", FISH],
}


def run(*command, **options):
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE_SECS, **options
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return result.stdout


@pytest.mark.parametrize("shell", SHELLS)
def test_completion(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    script = tmp_path / "_kvroute"
    script.write_text(run_kvroute("reference", shell).stdout)

    def offered(line):
        lines = run(*SHELLS[shell], script, f"kvroute {line}", cwd=tmp_path).splitlines()
        return {line.split()[0].rpartition("=")[2] for line in lines if line.strip()}

    assert offered("refe") == {"reference"}
    assert offered("reference m") == {"man", "metrics"}
    assert offered("help pla") == {"placement", "plan"}
    assert offered("--port 1 --log-fo") == {"--log-format"}
    assert offered("--log-format ") == {"text", "json"}
    assert offered("demo --routing-logic=least") == {"least_delay"}
    assert "--once" in offered("demo --on")
    assert {"--workload", "--worker-urls"} <= offered("simulate --work")
    assert "--workload" not in offered("--port 1 --work")


def test_the_manual_page_is_valid_and_says_all_that_help_does(tmp_path):
    page = tmp_path / "kvroute.1"
    page.write_text(run_kvroute("reference", "man").stdout)
    complaints = subprocess.run(
        ["mandoc", "-T", "lint", "-W", "warning", page], capture_output=True, text=True
    ).stdout.splitlines()
    assert [line for line in complaints if "missing date" not in line] == []

    shown = " ".join(re.sub(".\b", "", run("mandoc", "-T", "ascii", page)).split())
    lines = [line for line in run_kvroute("help", "all").stdout.splitlines() if line[:1] == " "]
    assert len(lines) > 200
    assert [line for line in lines if " ".join(line.split()) not in shown] == []


def test_an_unknown_topic_lists_the_known():
    result = run_kvroute("reference", "tcsh")
    assert result.returncode == 2
    assert "bash, zsh or fish" in result.stderr

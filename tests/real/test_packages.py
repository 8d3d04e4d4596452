"""Each way of installing gives a program that routes a request, far from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from harness import CHAT, chat, worker_urls
from harness.router import REPOSITORY
from harness.tls import Authority, server_context

# What the manylinux standard lets a wheel take from the system.
SYSTEM_LIBRARY = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|z|nss_\w+)\.so")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    """A folder for all builds. With ccache they compile once between them."""
    folder = tmp_path_factory.mktemp("packages")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(folder))
        patch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
        if shutil.which("ccache"):
            patch.setenv("CMAKE_C_COMPILER_LAUNCHER", "ccache")
            patch.setenv("CMAKE_CXX_COMPILER_LAUNCHER", "ccache")
            patch.setenv("CCACHE_BASEDIR", str(folder))
        yield folder


@pytest.fixture(scope="module")
def repository(workshop):
    """The working tree as it is now, committed."""
    copy = workshop / "repository"
    listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=REPOSITORY)
    for name in listed.split("\0"):
        if (REPOSITORY / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, copy / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--message", "Test"]):
        run("git", *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def built(workshop, repository):
    """Holds dist/ and prefix/, from a clone that is then deleted."""
    clone = workshop / "clone"
    run("git", "clone", repository, clone)
    (REPOSITORY / ".cache").mkdir(exist_ok=True)
    (clone / ".cache").symlink_to(REPOSITORY / ".cache")
    run(clone / "scripts" / "package")
    run("cmake", "--install", clone / "build-package", "--prefix", workshop / "prefix")
    (clone / "dist").rename(workshop / "dist")
    shutil.rmtree(clone)
    return workshop


@pytest.fixture
def route_with(start_router, engine, monkeypatch, tmp_path):
    """Routes a request with the program, and returns the router, which must later exit cleanly."""

    def route(program, engine=engine):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("harness.router.BINARY", program)
        router = start_router(worker_urls(engine))
        assert router.served_by(CHAT, chat("hello")) == engine.url
        return router

    return route


@pytest.fixture
def programs(tmp_path):
    """The bin folder of a new virtual environment."""
    venv.create(tmp_path / "venv", with_pip=True)
    return tmp_path / "venv" / "bin"


def test_cmake_installs_the_program_and_its_files(built, route_with):
    prefix = built / "prefix"
    route_with(prefix / "bin" / "kvroute")

    for topic, path in [
        ("man", "man/man1/kvroute.1"),
        ("bash", "bash-completion/completions/kvroute"),
        ("zsh", "zsh/site-functions/_kvroute"),
        ("fish", "fish/vendor_completions.d/kvroute.fish"),
    ]:
        printed = run(prefix / "bin" / "kvroute", "reference", topic)
        assert (prefix / "share" / path).read_text() == printed
    monitoring = sorted(path.name for path in (prefix / "share" / "kvroute").iterdir())
    assert monitoring == ["alerts.yaml", "grafana-dashboard.json"]
    assert sorted(path.name for path in prefix.iterdir()) == ["bin", "lib", "share"]


def test_the_unit_is_valid_and_its_command_routes(
    built, engine, start_router, monkeypatch, tmp_path
):
    program = built / "prefix" / "bin" / "kvroute"
    text = (built / "prefix" / "lib" / "systemd" / "system" / "kvroute.service").read_text()
    unit = tmp_path / "kvroute.service"
    unit.write_text(text.replace("ExecStart=kvroute", f"ExecStart={program}"))
    verdict = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True
    )
    assert (verdict.returncode, verdict.stderr) == (0, "")

    (tmp_path / "kvroute.yaml").write_text(f"worker_urls: [{engine.url}]\n")
    arguments = re.search(r"^ExecStart=kvroute (.*)", text, re.MULTILINE)[1]
    monkeypatch.setattr("harness.router.BINARY", program)
    router = start_router(arguments.replace("/etc/kvroute", str(tmp_path)).split())
    assert router.served_by(CHAT, chat("hello")) == engine.url


def test_the_deb_names_what_it_needs(built, route_with, tmp_path):
    [deb] = (built / "dist").glob("*.deb")
    root = tmp_path / "root"
    run("dpkg-deb", "--extract", deb, root)
    program = root / "usr" / "bin" / "kvroute"
    route_with(program)

    needed = re.findall(r"NEEDED +(\S+)", run("objdump", "-p", program))
    folder = run("gcc", "-print-multiarch").strip()
    owners = {run("dpkg-query", "--search", f"*/{folder}/{name}").split(":")[0] for name in needed}
    depends = run("dpkg-deb", "--field", deb, "Depends")
    assert {item.split()[0] for item in depends.split(",")} == owners
    assert "Inst kvroute" in run("apt-get", "install", "--simulate", "--reinstall", deb)

    share = root / "usr" / "share"
    for path in (
        "man/man1/kvroute.1.gz",
        "zsh/vendor-completions/_kvroute",
        "doc/kvroute/copyright",
    ):
        assert (share / path).is_file()
    entries = [line.split() for line in run("dpkg-deb", "--contents", deb).splitlines()]
    assert {entry[1] for entry in entries} == {"root/root"}
    assert {entry[0] for entry in entries} <= {
        "drwxr-xr-x",
        "-rwxr-xr-x",
        "-rw-r--r--",
        "lrwxrwxrwx",
    }


def test_the_wheel_brings_its_libraries(
    built, programs, route_with, start_engine, monkeypatch, tmp_path
):
    [wheel] = (built / "dist").glob("*.whl")
    run(programs / "pip", "install", "--no-index", wheel)
    router = route_with(programs / "kvroute")

    loaded = {Path(path) for path in router.mapped_files() if ".so" in Path(path).name}
    outside = {path.name for path in loaded if not path.is_relative_to(programs.parent)}
    assert len(loaded) > len(outside) > 0
    assert [name for name in outside if not SYSTEM_LIBRARY.match(name)] == []

    version = run(programs / "python", "-m", "kvroute", "--version").split()[1]
    assert re.fullmatch(rf"kvroute-{version}-py3-none-manylinux_2_\d+_\w+\.whl", wheel.name)

    authority = Authority(tmp_path, "authority")
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
    route_with(programs / "kvroute", start_engine(tls=server_context(authority.issue("engine"))))

    (tmp_path / "vllm-router").symlink_to(programs / "kvroute")
    route_with(tmp_path / "vllm-router")


def test_the_wheel_has_every_notice_and_no_other_packages_file(built):
    [wheel] = (built / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        index = archive.read("kvroute/licenses/INDEX.txt").decode()
        [scripts] = [archive.read(n).decode() for n in names if n.endswith("entry_points.txt")]

    notices = dict(re.findall(r"^(\S+): (\S+);", index, re.MULTILINE))
    libraries = [Path(name).name for name in names if name.startswith("kvroute.libs/")]
    assert len(libraries) > 5
    for library in libraries:
        notice = notices[re.sub(r"-[0-9a-f]{8}\.", ".", library)]
        assert f"kvroute/licenses/{notice}" in names
    assert "kvroute/licenses/Apache-2.0" in names

    assert all(re.match(r"kvroute[-./]", name) for name in names)
    assert re.findall(r"(\S+) =", scripts) == ["kvroute"]


def test_pip_builds_from_git(built, repository, programs, route_with):
    run(programs / "pip", "install", "--no-cache-dir", f"git+file://{repository}")
    route_with(programs / "kvroute")


def test_pip_names_the_packages_that_are_missing(repository, tmp_path):
    """The package database and pkg-config are given copies that lack two libraries."""
    absent = {"libuv1-dev": "libuv.pc", "libyaml-dev": "yaml-0.1.pc"}
    stanzas = Path("/var/lib/dpkg/status").read_text().split("\n\n")
    kept = [text for text in stanzas if text.partition("\n")[0][len("Package: ") :] not in absent]
    (tmp_path / "status").write_text("\n\n".join(kept))
    for folder in run("pkg-config", "--variable", "pc_path", "pkg-config").strip().split(":"):
        for path in Path(folder).glob("*.pc"):
            if path.name not in absent.values():
                shutil.copy(path, tmp_path)

    result = subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--no-cache-dir", f"git+file://{repository}"],
        env=os.environ | {"DPKG_ADMINDIR": str(tmp_path), "PKG_CONFIG_LIBDIR": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode != 0
    advice = re.search(r"apt-get install --no-install-recommends (.*)", result.stderr)
    assert advice and set(advice[1].split()) == set(absent), result.stderr

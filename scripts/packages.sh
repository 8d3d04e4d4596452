# shellcheck shell=bash
# shellcheck disable=SC2034  # The lists are for the scripts that source this.
# Sourced by the other scripts: which Debian packages they need, and how to get them.

build_packages=(gcc g++ libc6-dev cmake ninja-build pkgconf libuv1-dev libsimdjson-dev
    libnghttp2-dev libxxhash-dev libssl-dev libzmq3-dev libmsgpack-dev libyaml-dev
    libhiredis-dev zlib1g-dev libzstd-dev libsqlite3-dev llhttp)
test_packages=(libcmocka-dev clang-format clang-tidy python3-venv openssl curl git redis-tools
    zsh fish mandoc shellcheck)

# Debian 12 has llhttp only inside a Node.js package.
package_for() {
    if [[ $1 != llhttp ]]; then
        echo "$1"
    elif grep -qx 'VERSION_ID="12"' /etc/os-release; then
        echo node-llhttp
    else
        echo libllhttp-dev
    fi
}

# Prints those that are not installed, one a line.
missing_packages() {
    local name package
    for name in "$@"; do
        package=$(package_for "$name")
        dpkg-query --show --showformat '${Status}' "$package" 2>/dev/null |
            grep -q 'ok installed' || echo "$package"
    done
}

install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This system has no apt-get, so these are assumed to be installed: $*" >&2
        return
    fi

    local missing
    mapfile -t missing < <(missing_packages "$@")
    ((${#missing[@]} > 0)) || return 0

    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing with apt-get: ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Puts redis-server on the PATH. Its own package would start a service, and holds only a link to
# this program of redis-tools, which goes by the name that it is called.
provide_redis_server() {
    PATH=$PATH:$PWD/.cache/redis
    ! command -v redis-server >/dev/null || return 0
    mkdir -p .cache/redis
    ln -sf "$(command -v redis-check-rdb)" .cache/redis/redis-server
}

# Puts promtool on the PATH. Installing its package would also start a Prometheus server.
provide_promtool() {
    local folder=$PWD/.cache/prometheus as_root=()
    PATH=$PATH:$folder/usr/bin
    ! command -v promtool >/dev/null || return 0

    echo "Unpacking Debian's prometheus package into .cache/prometheus" >&2
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb .)
}

# What quickstart, test and lint share. It is sourced by a script one folder below the root.

root=$(cd "$(dirname "$0")/.." && pwd)
build=$(realpath -m "${INGOT_BUILD:-$root/build}")
venv=$build/venv
cores=$(nproc)

build_packages='gcc libc6-dev make cmake flex bison ca-certificates
    libbsd-dev libcurl4-openssl-dev libedit-dev libevent-dev libhttp-parser-dev libjansson-dev libjs-marked liblzma-dev
    libmd-dev libncurses-dev libpcre2-dev libutf8proc-dev libxxhash-dev libyaml-dev zlib1g-dev'
test_packages='iproute2 libcmocka-dev libopenmpi-dev openmpi-bin openssl python3 python3-venv tmux'
lint_packages='git clang-format clang-tidy eslint'
requirements=requirements.txt # in tests/

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: error: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    else
        sudo "$@"
    fi
}

is_installed() {
    case $1 in
    libcurl4-*) set -- 'libcurl4-*-dev' ;; # any TLS library will do, and each displaces the others
    esac
    dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>/dev/null | grep -qx installed
}

# install_missing PACKAGE...
install_missing() {
    if ! have apt-get; then
        say "This is not Debian or Ubuntu, so nothing is installed. Needed are the likes of: $*"
        return
    fi
    missing=
    for package; do
        is_installed "$package" || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    [ "$(id -u)" = 0 ] || have sudo || die "there is no sudo; as root, run: apt-get install$missing"
    say "Installing$missing"
    as_root apt-get update -qq || say "Some package lists could not be updated; trying those at hand"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $missing >/dev/null
}

# build_targets TARGET...
build_targets() {
    say "Building in $build"
    cmake -S "$root" -B "$build" --log-level=WARNING -DINGOT_WERROR="${INGOT_WERROR:-OFF}" -DCMAKE_RULE_MESSAGES=OFF &&
        cmake --build "$build" --parallel "$cores" --target "$@"
}

# mention_missing_toolkit CONSEQUENCE
mention_missing_toolkit() {
    if grep -q '^CUDA_INCLUDE_DIR:.*NOTFOUND$' "$build/CMakeCache.txt"; then
        say "No CUDA toolkit (12 or later) was found: $1"
    fi
}

# torch brings 3 GB of wheels, which uv fetches and unpacks side by side, and keeps for the next checkout.
install_python_packages() {
    set --
    for name in $requirements; do
        cmp -s "$root/tests/$name" "$venv/$name" || set -- "$@" --requirement "$root/tests/$name"
    done
    [ $# -gt 0 ] || return 0
    pins=$root/tests/requirements.txt
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || die "the tests need python3 to be 3.11 or later"
    say "Installing Python packages in $venv"
    python3 -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --constraint "$pins" uv
    # uv does not read pip's settings, so where those are what reaches the packages, pip takes over.
    "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --requirement "$pins" "$@" ||
        "$venv/bin/python" -m pip install --quiet --no-compile --requirement "$pins" "$@"
    for name in $requirements; do
        cp "$root/tests/$name" "$venv"
    done
}

# Has prepare_tests set up for every tier, and not only for the basic one.
include_wide_tier() {
    requirements="$requirements requirements-torch.txt"
    test_packages="$test_packages fish zsh"
    # Ubuntu's Chromium is a snap, so there the tests of pages use a browser that is at hand, or are skipped.
    if grep -qsx 'ID=debian' /etc/os-release; then test_packages="$test_packages chromium"; fi
}

# prepare_tests [PACKAGE...] sets up all that the tests need, unless the caller's caller has.
prepare_tests() {
    [ -z "${INGOT_PREPARED:-}" ] || return 0
    install_missing $build_packages $test_packages "$@"
    install_python_packages &
    build_targets all || { wait && exit 1; }
    wait $! || return
    # Where the machine lacks nccl.h, torch may have brought one since CMake looked.
    if grep -q '^NCCL_INCLUDE_DIR:.*NOTFOUND$' "$build/CMakeCache.txt" &&
        [ -f "$venv"/lib/python*/site-packages/nvidia/nccl/include/nccl.h ]; then build_targets all; fi
}

#!/usr/bin/env bash
# Install the missing system packages of one set: trace, bpf, test, heavy, deploy, node, or `venv X.Y`.
source "$(dirname "$0")/common.sh"
PATH=$PATH:/usr/sbin:/sbin:$PWD/.venv/bin
missing=()

want() {
    local package
    for package; do
        if [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
            missing+=("$package")
        fi
    done
}

want_program() {
    has "$1" || missing+=("$2")
}

want_compiler() {
    /usr/bin/python3 -Ic 'import importlib.util as u; assert u.find_spec("bcc")' 2>/dev/null ||
        missing+=(python3-bpfcc)
}

want_for_tracing() {
    # Where the package is libdw1t64, that provides this name.
    [[ $(ldconfig -p) == *libdw.so.1* ]] || missing+=(libdw1)
}

want_for_tests() {
    want_for_tracing
    want_compiler
    want python3-dev python3-venv
    want_program cc gcc
    want_program g++ g++
    want_program objdump binutils
    want_program musl-gcc musl-tools
    want_program make make
    want_program gdb gdb
    want_program git git
    want_program sudo sudo
    want_program setpriv util-linux
    want_program mount mount
    want_program pgrep procps
    want_program openssl openssl
    want_program systemd-analyze systemd
    if ! has chromium && ! has chromium-browser; then
        if grep -qs '^ID=ubuntu' /etc/os-release; then want chromium-browser; else want chromium; fi
    fi
    if grep -qs '^ID=debian' /etc/os-release; then want chromium-headless-shell; fi
}

apt_get() {
    local sudo=()
    if ((EUID != 0)); then
        require_sudo
        sudo=(sudo)
    fi
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300 "$@"
}

update_lists() {
    has apt-get || fail "Not installed: $*. There is no apt-get here." \
        "Install their equivalents with this system's package manager."
    # One broken third-party source should not stop us.
    apt_get update || echo "warning: some package lists could not be updated" >&2
}

# Unpacked rather than installed, since the server would start, and on every address.
unpack_prometheus() {
    local packages=(prometheus)
    update_lists prometheus
    if [[ $(apt-cache pkgnames promtool) ]]; then packages+=(promtool); fi
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    (cd "$folder" && apt-get -q download "${packages[@]}")
    for package in "$folder"/*.deb; do dpkg-deb -x "$package" "$folder"; done
    install "$folder"/usr/bin/{prometheus,promtool} .venv/bin/
}

# Debian 12's kubectl has a kustomize from before components.
install_kustomize() {
    local prefix=$PWD/.pythons/kustomize
    if ! has micromamba; then
        echo "The Kubernetes tests will be skipped. They need kustomize or micromamba on PATH." >&2
        return
    fi
    [[ -x $prefix/bin/kustomize ]] || micromamba create --yes --always-copy --prefix "$prefix" \
        --override-channels --channel conda-forge kustomize
    ln -sf "$prefix/bin/kustomize" .venv/bin/
}

case ${1:-} in
trace) want_for_tracing ;;
bpf) want_compiler ;;
test) want_for_tests ;;
heavy)
    want_program qemu-system-x86_64 qemu-system-x86
    want busybox-static
    want_program xz xz-utils
    want_program zstd zstd
    # The kernel to boot is looked up in the package lists.
    [[ $(apt-cache pkgnames linux-image-) ]] || update_lists linux-image
    ;;
deploy)
    { has promtool && has prometheus; } || unpack_prometheus
    has kustomize || install_kustomize
    ;;
node)
    want_program node nodejs
    want_program npm npm
    ;;
venv) want "python$2-venv" ;;
*) fail "Unknown set '${1:-}'." "Give one of: trace, bpf, test, heavy, deploy, node, venv X.Y." ;;
esac

if ((${#missing[@]})); then
    echo "Installing system packages: ${missing[*]}" >&2
    update_lists "${missing[@]}"
    apt_get install -y --no-install-recommends "${missing[@]}"
fi

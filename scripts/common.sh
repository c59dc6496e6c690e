# Sourced by the other scripts.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
    printf 'error: %s\n  %s\n' "$1" "$2" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

require_sudo() {
    has sudo || fail "This needs root, and sudo is not installed." "Run the same command as root."
}

# Usage: install_from_conda FOLDER [OPTION…] PACKAGE…
install_from_conda() {
    # Copies, because hard links would share their owner with micromamba's cache.
    micromamba create --yes --always-copy --prefix "$PWD/.pythons/$1" \
        --override-channels --channel conda-forge "${@:2}"
}

# What root has made in a user's checkout becomes theirs.
return_files_to_owner() {
    if ((EUID == 0)) && [[ ! -O . ]]; then
        chown -hR --from=0 --reference=. .
    fi
}

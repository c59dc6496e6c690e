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

# What root has made in a user's checkout becomes theirs.
return_files_to_owner() {
    if ((EUID == 0)) && [[ ! -O . ]]; then
        chown -hR --from=0 --reference=. .
    fi
}

#!/usr/bin/env bash
# Run a command as root in the checkout, with the settings that tests and downloads need.
source "$(dirname "$0")/common.sh"

if ((EUID != 0)); then
    require_sudo
    # HOME stays root's, so that caches made by root do not land in the user's.
    export PYENV_ROOT=${PYENV_ROOT:-$HOME/.pyenv}
    passed=$(compgen -e | grep -iE \
        '^(TRACER_|HF_HUB_|HF_ENDPOINT$|PIP_|PYTEST_|PYENV_ROOT$|OPENBLAS_|SSL_CERT_|CI$)|_(PROXY|CA_BUNDLE)$')
    # By name, because a token on the command line would show in `ps`.
    exec sudo --preserve-env="$(paste -sd, <<<"$passed")" env PATH="$PATH" scripts/as-root.sh "$@"
fi

trap return_files_to_owner EXIT
trap : INT # the command gets it too, and decides
export PATH=$PATH:/usr/sbin:/sbin:$PWD/.venv/bin
# With these set, `tracer run` would start its command as the user.
unset SUDO_UID SUDO_GID SUDO_USER
"$@"

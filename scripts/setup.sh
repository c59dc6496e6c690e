#!/usr/bin/env bash
# Install what is missing for one purpose: demo, lint, bench, test, heavy, all or gpu.
source "$(dirname "$0")/common.sh"
trap return_files_to_owner EXIT

case ${1:-} in
demo)
    scripts/setup-system.sh trace
    scripts/setup-venv.sh demo
    ;;
lint)
    scripts/setup-venv.sh test
    scripts/setup-node.sh
    ;;
bench)
    scripts/setup-system.sh trace
    scripts/setup-venv.sh test
    ;;
test)
    scripts/setup-system.sh test
    scripts/setup-venv.sh test
    scripts/setup-system.sh deploy
    scripts/setup-pythons.sh
    ;;
heavy)
    scripts/setup-system.sh heavy
    scripts/setup-cuda.sh
    scripts/setup-seaweedfs.sh
    # Unpacking their wheels keeps one core busy for minutes.
    printf 'scripts/setup-%s.sh\n' newer-torch oneflow mindspore | xargs -n 1 -P 3 bash
    ;;
all)
    scripts/setup.sh heavy
    scripts/setup-cupti.sh
    scripts/setup-firefox.sh
    scripts/setup-torch-builds.sh
    ;;
gpu)
    scripts/setup-system.sh trace
    scripts/setup-venv.sh test
    if has nvidia-smi; then scripts/setup-newer-torch.sh; fi
    ;;
*) fail "Unknown purpose '${1:-}'." "Give one of: demo, lint, bench, test, heavy, all, gpu." ;;
esac

#!/usr/bin/env bash
# Install into .pythons/ what the exhaustive tests of `run --device` need: the headers of several
# releases of CUPTI, and old releases of glibc.
source "$(dirname "$0")/common.sh"

for package in nvidia-cuda-cupti-cu11==11.8.87 nvidia-cuda-cupti-cu12==12.1.105 \
    nvidia-cuda-cupti-cu12==12.9.79 nvidia-cuda-cupti==13.4.92; do
    version=${package#*==}
    folder=.pythons/cupti-${version%.*}
    [[ -d $folder ]] || .venv/bin/python -m pip install --quiet --no-deps --target "$folder" "$package"
done

if ! has micromamba; then
    echo "Tests on older glibc will be skipped. With micromamba on PATH, they run." >&2
    exit
fi
for version in 2.17 2.28 2.34; do
    folder=$PWD/.pythons/glibc-$version
    [[ -d $folder ]] || micromamba create --quiet --yes --always-copy --no-deps --override-channels \
        --channel conda-forge --prefix "$folder" "sysroot_linux-64=$version"
done

#!/usr/bin/env bash
# Install into node_modules the tools that check the page's JavaScript.
source "$(dirname "$0")/common.sh"
installed=node_modules/.installed-lock.json

scripts/setup-system.sh node
node -e 'process.exit(parseInt(process.versions.node) >= 18 ? 0 : 1)' ||
    fail "Node.js $(node --version) is too old to check the page." "Put version 18 or later on PATH."
if ! cmp -s package-lock.json "$installed"; then
    npm ci
    cp package-lock.json "$installed"
fi

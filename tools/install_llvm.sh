#!/bin/sh
# Installs the LLVM that links code for AMD GPUs, where that needs no password. Otherwise says what the tests skip.

found() {
    python -c "from tilec.backends.amd.toolchain import find_toolchain as find; raise SystemExit(not find())"
}

found && exit
[ "$(id -u)" = 0 ] || sudo="sudo -n"
if command -v apt-get > /dev/null && $sudo true 2> /dev/null; then
    $sudo apt-get update -qq
    $sudo apt-get install -qq --no-install-recommends llvm-22 lld-22 > /dev/null
fi
found || echo "LLVM 22 with lld is missing (Debian's llvm-22 and lld-22), so the tests that need an HSACO are skipped."

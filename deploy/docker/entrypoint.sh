#!/bin/sh
# Runs `ilstd`, with the image's compiled kernels copied to the volume.
#
# numba will not even read a cache that it cannot write to, and the image may be read-only. Kernels
# are also compiled for one CPU model: on another they are compiled again, and the volume keeps them.
set -eu
# Linux drops a signal that process 1 has no handler for, unless it is blocked. So SIGTERM has a
# handler here, and is then blocked until `ilstd` has its own.
trap 'exit 143' TERM

built=$(echo "$(dirname "$0")"/../kernels/build-*)
export NUMBA_CACHE_DIR="$HOME/kernels/${built##*/}"
if [ ! -d "$NUMBA_CACHE_DIR" ]; then
  rm -rf "$HOME"/kernels/build-*
  mkdir -p "$HOME/kernels"
  cp -R "$built" "$NUMBA_CACHE_DIR.partial"
  find "$NUMBA_CACHE_DIR.partial" -exec sync {} +
  mv "$NUMBA_CACHE_DIR.partial" "$NUMBA_CACHE_DIR"
fi
exec env --block-signal=TERM ilstd "$@"

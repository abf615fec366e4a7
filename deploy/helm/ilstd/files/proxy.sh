#!/bin/sh
# Runs HAProxy on the configuration $1, and reloads it when a file in the folder $2 changes.
# HAProxy itself reads certificates only when it loads its configuration.
set -u
config=$1 secret=$2

contents() { cat "$secret"/* | cksum; }

loaded=$(contents)
(
  while sleep 2 && kill -0 $$; do
    now=$(contents)
    # Files that HAProxy would refuse leave the old ones in use, and are tried again.
    if [ "$now" != "$loaded" ] && haproxy -c -f "$config"; then
      loaded=$now
      kill -USR2 $$
    fi
  done
) &
exec haproxy -W -db -f "$config"

"""The process's limit on open files, of which each client's connection takes one."""

import contextlib
import logging
import resource

_log = logging.getLogger(__name__)
# Kept from clients for the journal, checkpoints, uploads, backups, probes and scrapes. More would
# turn clients away sooner under a low limit, and fewer could fail a checkpoint in a crowd.
_RESERVED_FILES = 256
# Linux's default ceiling. Some systems report no hard limit, but refuse to set none.
_MOST_FILES = 2**20


def connection_limit(streams: int) -> int:
    """Raise the limit on open files as far as allowed, and return how many clients fit in it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
    if soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
    files = min(soft, _MOST_FILES)
    connections = max(files - _RESERVED_FILES, files // 2)
    if connections < streams:
        _log.warning(
            "the limit of %d open files allows only %d connections, though --max-streams is %d; "
            "raise the hard limit (ulimit -Hn, or LimitNOFILE under systemd)",
            *(files, connections, streams),
        )
    return connections

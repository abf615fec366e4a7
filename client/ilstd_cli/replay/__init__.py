"""`ilstd replay`, a thin layer over `ilstd.logs`."""

from ilstd_cli.replay.options import command

__all__ = ["command"]

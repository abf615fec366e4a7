"""`Auto`, the encoder that fits its features to raw observations."""

from ilstd_core.encoders.auto.description import Auto

__all__ = ["Auto"]

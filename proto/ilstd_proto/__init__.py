"""The wire protocol: generated code, and conversion to and from the core's types."""

PROTOCOL = 1
"""`Server.protocol`. Raise it in each release that adds to the .proto files."""

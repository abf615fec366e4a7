"""The gRPC service: access, and the calls that clients make."""

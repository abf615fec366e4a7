"""Copying sessions to a folder or an object store, and rebuilding a server from there."""

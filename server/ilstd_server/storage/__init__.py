"""The data directory and its journal."""

"""Reaching a server: channels, tokens, retries, and the causes of failures."""

"""Metrics and the page, and the HTTP port that serves them."""

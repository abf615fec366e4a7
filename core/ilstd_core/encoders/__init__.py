"""Encoders, which turn what a user sends into features."""

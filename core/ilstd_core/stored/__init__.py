"""What is written to disk: its schema, its migrations and the checkpoint file."""

"""What each column holds, and which part it plays in a replay."""

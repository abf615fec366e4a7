"""What comes in: batches, observations, features and actions, with their schema and conversion."""

"""Sessions: admitting, journalling and applying their changes."""

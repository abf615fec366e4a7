"""The linear system and its one `solve`, the stacking of priors, refinement and the guard."""

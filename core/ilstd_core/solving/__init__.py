"""The linear system, its solvers, the ridge and the guard."""

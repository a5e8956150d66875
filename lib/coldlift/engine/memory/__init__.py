"""The in-memory backend, its inputs, and `Engine`, which runs them on a simulated clock."""

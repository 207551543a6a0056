"""Tells users what the compiler did with a function, and why."""

"""Runs compiled modules: arguments, memory and threads."""

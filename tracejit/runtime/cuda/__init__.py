"""Runs compiled programs on an NVIDIA GPU."""

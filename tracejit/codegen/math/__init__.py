"""Arithmetic that takes more than an instruction, written inline for any number of lanes."""

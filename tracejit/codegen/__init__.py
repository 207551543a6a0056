"""Turns fused HLO into machine code."""

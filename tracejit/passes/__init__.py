"""Transformations from HLO to HLO, and the pipeline that runs them."""

"""What stands in for a GPU, its driver and its array libraries."""

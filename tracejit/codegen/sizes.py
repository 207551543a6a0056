"""Rounding of sizes."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(least: int) -> int:
    """The smallest that is no less than `least`."""
    return 1 << max(least - 1, 0).bit_length()

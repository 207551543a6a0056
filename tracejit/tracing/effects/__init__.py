"""What a call does besides computing, and the settings that decide what it reports.

chains: tokens that keep a running program's effects in order
strings, printing, random_before, random_inline, exchanges: text, draws, and talking to other processes
warning_filters, error_state: which warnings and floating-point errors must not be lost
"""

"""Modules in XLA's text syntax.

printer, parser          the two directions, on `scanner` for tokens and `literals` for constants
tuple_form, spellings    XLA's form of loops and branches, and its instructions that we say another way
"""

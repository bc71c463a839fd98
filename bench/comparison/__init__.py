"""Runs one program against spinwire and its peers, in turns, and reports the ratios."""


class ComparisonError(Exception):
    """A failure whose message is meant for the user."""

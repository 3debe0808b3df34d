"""Decisions about the fleet as a whole: whose turn it is, and which revision to render."""

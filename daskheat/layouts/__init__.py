"""Exact integer arithmetic on chunk layouts. Internal."""

"""Tilings of split arrays. Import their classes from ``daskheat``."""

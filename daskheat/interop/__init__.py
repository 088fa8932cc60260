"""Bridges to other libraries. Import their functions from ``daskheat``."""

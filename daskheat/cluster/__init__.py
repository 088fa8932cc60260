"""Collectives over ranks, and placing chunks on workers."""

"""The tasks of the polar iteration."""

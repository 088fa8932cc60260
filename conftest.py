# Imported before pytest collects doctests, which would bind ``daskheat.resplit`` to the module.
import daskheat  # noqa: F401

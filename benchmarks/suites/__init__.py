"""One module a suite, found by its file name.

A suite defines ``jobs(options)``, which yields `benchmarks.harness.Job` objects. Modules whose
names start with an underscore are not suites.
"""

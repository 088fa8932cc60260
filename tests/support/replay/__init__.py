"""Repeating the stand-in's calls on the real CuPy, which runs without a GPU in a subprocess.

The stand-in's true values choose a program's branches. CuPy, whose arrays hold no values, says
what each call returns or raises, and how many kernels it launches.
"""

"""Sphinx settings. The build needs no network."""

import daskheat

project = "daskheat"
release = daskheat.__version__
copyright = "the daskheat developers"

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
# So that `name` in a docstring links to that function or class, as in NumPy's.
default_role = "py:obj"

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autosummary_generate = False
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"daskheat {release}"
html_copy_source = False

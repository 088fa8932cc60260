"""HTML and SVG for notebooks. It is given only numbers and text, so it cannot compute anything."""

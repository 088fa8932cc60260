"""Text made safe for a page, and the table that stands beside a picture."""

from collections.abc import Mapping
from html import escape


def as_text(value: object, longest: int = 120) -> str:
    """Return ``value`` as markup that shows it, cut short if it is long.

    >>> as_text("<b>bold", 4)
    '&lt;b&gt;…'
    """
    text = str(value)
    return escape(text if len(text) <= longest else text[: longest - 1] + "…")


def card(title: str, facts: Mapping[str, object], picture: str) -> str:
    """Return a table of facts beside a picture, styled by the notebook as Dask's arrays are."""
    rows = "".join(
        f"<tr><th>{as_text(label)}</th><td>{as_text(value)}</td></tr>"
        for label, value in facts.items()
    )
    # The classes keep MathJax from typesetting a name with dollar signs in it.
    return (
        '<table class="tex2jax_ignore mathjax_ignore"><tr>'
        '<td><table style="border-collapse: collapse">'
        f'<thead><tr><th colspan="2">{as_text(title)}</th></tr></thead><tbody>{rows}</tbody>'
        f'</table></td><td style="text-align: left">{picture}</td></tr></table>'
    )

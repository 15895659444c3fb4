"""Sphinx's settings for the manual. `make docs` builds it."""

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert

import ppl_bayes

project, release = "ppl_bayes", ppl_bayes.__version__
author = "The ppl_bayes developers"
copyright = f"{author}. MIT licence"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

nb_execution_mode = "force"
nb_execution_in_temp = True  # so that no tutorial leans on the checkout
nb_execution_raise_on_error = True
nb_execution_timeout = 600  # seconds for a cell: the first run after installing also compiles
nb_output_stderr = "warn"  # which fails the build
nb_merge_streams = True

# Of scikit-learn, and of the spaces.
_REQUESTS = (f"set_{method}_request" for method in ("fit", "partial_fit", "predict", "score"))
_PLUMBING = ", ".join([*_REQUESTS, "get_metadata_routing", "slots", "n_cuts", "parsed"])
autodoc_default_options = {"members": True, "exclude-members": _PLUMBING}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_use_param = napoleon_use_rtype = False  # parameters described together stay together
default_role = "literal"

html_title = "ppl_bayes"
html_theme = "sphinx_book_theme"
html_static_path, html_css_files = ["_static"], ["manual.css"]
html_theme_options = {
    "home_page_in_toc": True,
    "navbar_persistent": [],
}  # the sidebar has a search box
html_math_renderer = "mathml"


def _as_mathml(writer: Any, node: nodes.Element) -> None:
    """Browsers draw MathML themselves, so the manual needs nothing from the web."""
    writer.body.append(
        convert(node.astext(), display="inline" if isinstance(node, nodes.math) else "block")
    )
    raise nodes.SkipNode


def setup(app: Any) -> None:
    app.add_html_math_renderer("mathml", (_as_mathml, None), (_as_mathml, None))

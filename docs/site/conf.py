"""Sphinx's settings for the site that ci/docs builds."""

import fasthsic

project = "fasthsic"
release = fasthsic.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
myst_heading_anchors = 3
default_role = "py:obj"

templates_path = ["templates"]
exclude_patterns = ["docs/site/templates"]
autosummary_ignore_module_all = False
autodoc_mock_imports = ["torch"]
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"fasthsic {release}"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = html_show_copyright = False

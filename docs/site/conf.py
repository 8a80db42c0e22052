"""Sphinx's settings for the site that ci/docs builds."""

import fasthsic

project = "fasthsic"
release = fasthsic.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
myst_heading_anchors = 3
default_role = "py:obj"
smartquotes = False

autodoc_default_options = {"members": True, "exclude-members": "set_fit_request, set_score_request"}
toc_object_entries_show_parents = "hide"
autodoc_mock_imports = ["torch"]
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "furo"
html_title = f"fasthsic {release}"
html_static_path = ["static"]
html_css_files = ["manual.css"]
html_copy_source = html_show_copyright = False

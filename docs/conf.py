import sklearn_dynx

project, release = "sklearn_dynx", sklearn_dynx.__version__
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
html_theme, html_title = "pydata_sphinx_theme", project
exclude_patterns = ["_build"]
default_role = "literal"
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 2
autodoc_typehints, numpydoc_show_class_members = "none", False
templates_path = ["_templates"]
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": "demo",
}

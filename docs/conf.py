"""Settings of the manual's site. `make docs` builds it from the repository's root, so that links work as on GitHub."""

import re
import shutil
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert

from fmri_decode import __version__

project = "fmri-decode"
release = __version__
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs", "docs/**"]

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 4
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
python_maximum_signature_line_length = 100
python_use_unqualified_type_names = True
napoleon_use_ivar = True

html_theme = "furo"
html_title = f"{project} {release}"
html_math_renderer = "mathml"
html_show_copyright = html_copy_source = False
html_theme_options = {"top_of_page_buttons": []}


def add_sidebar(app, page, source):
    """List the pages of the manual's index in the sidebar, under its headings, so that there is one list of them."""
    if page != root_doc:
        return
    _, *sections = re.split(r"^## ", (Path(app.confdir) / "README.md").read_text(), flags=re.MULTILINE)
    groups = {"": ["docs/README"]}
    for section in sections:
        heading, _, table = section.partition("\n")
        groups[heading] = [f"docs/{name}" for name in re.findall(r"\]\(([\w/-]+)\.(?:md|rst)\)", table)]
    for heading, pages in (groups | {"The project": ["CHANGELOG", "CONTRIBUTING"]}).items():
        options = [":hidden:", f":caption: {heading}"] if heading else [":hidden:"]
        source[0] += "\n".join(["\n```{toctree}", *options, *pages, "```\n"])


def write_equation(translator, node):
    """Write MathML, which browsers draw with no script and no network."""
    if isinstance(node, nodes.math_block):
        translator.body.append(
            f'<div style="overflow-x: auto; padding: .6em 0">{convert(node.astext(), display="block")}</div>'
        )
    else:
        translator.body.append(convert(node.astext()))
    raise nodes.SkipNode


def add_front_page(app, error):
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_sidebar)
    app.connect("build-finished", add_front_page)
    app.add_html_math_renderer("mathml", (write_equation, None), (write_equation, None))

"""Write HTML pages, in which users' text stays text."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2

from fmri_decode.io.files import atomic


def render_page(template: str, path: Path, /, **values: Any) -> None:
    """Fill one of this package's templates with escaped ``values``, and write it to ``path`` atomically."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    with atomic(path) as scratch:
        scratch.write_text(pages.get_template(template).render(values), encoding="utf-8")


def data_url(kind: str, file: io.BytesIO) -> str:
    """Encode a picture of this ``kind``, such as `png`, as an address that lets a page hold it inline."""
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"

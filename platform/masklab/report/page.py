"""Pages that need no other file. They may load nothing, and run no script but their own."""

import base64
import hashlib
from typing import Any

import jinja2
from markupsafe import Markup

from masklab.report.svg import PAGES, figure_style


def render(page: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PAGES), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    script = (PAGES / "sort.js").read_text()
    return environment.get_template(page).render(
        style=Markup((PAGES / "page.css").read_text() + figure_style()),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **values,
    )

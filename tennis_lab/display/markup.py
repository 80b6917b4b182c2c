"""Markdown, equations and tables as HTML that needs no script and no network."""

import base64
import html
import re

import jinja2
import mistune
import pandas as pd
import ziamath
from markupsafe import Markup

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("tennis_lab.display"), autoescape=True)
FONT_PIXELS = 18


def _formula(latex: str, inline: bool) -> str:
    drawn = ziamath.Latex(latex, size=FONT_PIXELS, inline=inline, color="#22272e")
    source = base64.b64encode(drawn.svg().encode()).decode()
    image = (
        f'<img class="formula" src="data:image/svg+xml;base64,{source}" alt="{html.escape(latex)}" '
        f'style="vertical-align:{drawn.getyofst() - 1:.1f}px">'
    )
    return image if inline else f'<span class="equation">{image}</span>'


class _Renderer(mistune.HTMLRenderer):
    def inline_math(self, text: str) -> str:
        return _formula(text, inline=True)

    def block_math(self, text: str) -> str:
        return _formula(text, inline=False)


_markdown = mistune.create_markdown(renderer=_Renderer(), plugins=["math", "table"])


def html_of(markdown: str) -> str:
    return str(_markdown(markdown))


def plain(text: object) -> str:
    """Markdown that shows the user's text as it is, on one line."""
    escaped = re.sub(r"[\\`*_\[\]<>#|$&~]", r"\\\g<0>", " ".join(str(text).split()))
    return re.sub(r"^(\d*)([-+=.)])(?=\s|$|[-=])", r"\1\\\2", escaped)


def table_html(frame: pd.DataFrame) -> str:
    return TEMPLATES.get_template("table.html").render(frame=frame)


def page_of(title: str, body: str) -> str:
    return TEMPLATES.get_template("base.html").render(title=title, body=Markup(body))

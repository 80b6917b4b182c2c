"""An executed notebook as a page to read: prose and results, with no code, script or network.

nbconvert's own page fetches MathJax, so its equations vanish offline. Here they are pictures.
"""

import html
import re
from pathlib import Path
from typing import Any

import nbformat

from tennis_lab.display.markup import html_of, page_of


def _output(output: Any) -> str:
    data = output.get("data", {})
    if "text/html" in data:
        return re.sub(r"<style scoped>.*?</style>", "", data["text/html"], flags=re.DOTALL)
    if "text/markdown" in data:
        return html_of(data["text/markdown"])
    if "image/png" in data:
        described = html.escape(output["metadata"].get("image/png", {}).get("alt", ""))
        return f'<p><img src="data:image/png;base64,{data["image/png"]}" alt="{described}"></p>'
    text = data.get("text/plain") or output.get("text") or output.get("evalue", "")
    return f"<pre>{html.escape(text)}</pre>" if text.strip() else ""


def render_notebook(path: Path) -> str:
    """The page. Cells tagged "notebook-only" speak of code, so they are left out."""
    cells = nbformat.read(path, as_version=4).cells
    parts = []
    for cell in cells:
        if "notebook-only" in cell.metadata.get("tags", []):
            continue
        if cell.cell_type == "markdown":
            parts.append(html_of(cell.source))
        parts += [_output(output) for output in cell.get("outputs", [])]
    title = re.match(r"# (.+)", cells[0].source) if cells else None
    return page_of(title[1] if title else path.stem, "\n".join(parts))

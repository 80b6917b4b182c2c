"""A report as a list of blocks, and as a page, a Markdown file or a notebook."""

import base64
import html
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import pandas as pd

from tennis_lab.display.animation import Animation
from tennis_lab.display.markup import html_of, image_html, page_of, plain, table_html
from tennis_lab.display.style import Picture


@dataclass(frozen=True)
class Table:
    """Its cells are plain text. With a title in `folded`, it opens on a click."""

    frame: pd.DataFrame
    folded: str = ""

    def __repr__(self) -> str:
        return self.frame.to_string(index=False)

    def _fold(self, table: str) -> str:
        title = f"<details><summary>{html.escape(self.folded)}</summary>"
        return f"{title}\n\n{table}\n\n</details>" if self.folded else table

    def _repr_html_(self) -> str:
        return self._fold(table_html(self.frame))

    def latex(self) -> str:
        """A `tabular`, which needs the package booktabs."""
        return (
            self.frame.rename(columns=str)
            .style.hide()
            .format(escape="latex", precision=3)
            .format_index(escape="latex", axis=1)
            .to_latex(hrules=True)
        )

    def markdown(self) -> str:
        head, *rows = [
            f"| {' | '.join(map(plain, row))} |"
            for row in [list(self.frame.columns), *self.frame.to_numpy().tolist()]
        ]
        return self._fold("\n".join([head, "|---" * self.frame.shape[1] + "|", *rows]))


Block = str | Table | Picture | Animation  # Text is Markdown, with the user's words made `plain`.


def _html(block: Block) -> str:
    if isinstance(block, str):
        return html_of(block)
    if isinstance(block, Picture):
        png, metadata = block._repr_png_()
        return image_html(base64.b64encode(png).decode(), **metadata)
    return block._repr_html_() if isinstance(block, Table) else f"<p>{block._repr_html_()}</p>"


class Sentences(list[str]):
    """Plain sentences, which a notebook shows as paragraphs."""

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(sentence)}</p>" for sentence in self)


@dataclass(frozen=True)
class Document:
    """Shows itself in a notebook. `figures` are its tables, plots and animations, in order."""

    title: str
    blocks: list[Block] = field(repr=False)

    @property
    def figures(self) -> list[Block]:
        return [block for block in self.blocks if not isinstance(block, str)]

    def _repr_html_(self) -> str:
        return "\n".join(map(_html, self.blocks))

    def page(self) -> str:
        return page_of(self.title, f"<h1>{html.escape(self.title)}</h1>\n{self._repr_html_()}")

    def markdown(self, folder: str) -> tuple[str, dict[str, bytes]]:
        """The text, and the images that it expects in `folder`, by name."""
        parts = [f"# {plain(self.title)}"]
        images: dict[str, bytes] = {}
        for block in self.blocks:
            if isinstance(block, str | Table):
                parts.append(block if isinstance(block, str) else block.markdown())
                continue
            kind, data = ("png", block.png) if isinstance(block, Picture) else ("gif", block.gif)
            images[name := f"figure-{len(images) + 1}.{kind}"] = data
            parts.append(f"![{plain(block.description)}]({quote(folder)}/{name})")
            parts += [plain(block.caption)] if isinstance(block, Animation) else []
        return "\n\n".join(filter(None, parts)) + "\n", images

    def notebook(self, code: str) -> Any:
        """Text to edit, and cells with their outputs. `code` must make this again as `report`."""
        from nbformat import v4  # It takes a second to import.

        cells = [v4.new_markdown_cell(f"# {plain(self.title)}"), v4.new_code_cell(code)]
        count = 0
        for block in self.blocks:
            if isinstance(block, str):
                cells.append(v4.new_markdown_cell(block))
                continue
            data, metadata = {"text/html": _html(block)}, {}
            if isinstance(block, Picture):
                data = {"image/png": base64.b64encode(block.png).decode()}
                metadata = {"image/png": block._repr_png_()[1]}
            elif isinstance(block, Animation):
                data["image/png"] = base64.b64encode(block.still).decode()
            output = v4.new_output("display_data", data, metadata=metadata)
            cells.append(v4.new_code_cell(f"report.figures[{count}]", outputs=[output]))
            count += 1
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        return v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})

"""`tennis report`: one run to hand in, or several runs and studies side by side."""

import os
from pathlib import Path

import nbformat

from tennis_lab.display.document import Block, Document
from tennis_lab.display.notebook_page import render_notebook
from tennis_lab.envs.registry import EnvSource
from tennis_lab.errors import RunFolderError, SettingsError, stopped_in_one_line
from tennis_lab.files import own_runs, write_outputs
from tennis_lab.policies.modules import Model
from tennis_lab.reports.of_run import run_report
from tennis_lab.reports.of_studies import joint_report
from tennis_lab.studies.results import Study
from tennis_lab.studies.suite import Suite, open_study
from tennis_lab.training.run import Run, folder_named

Source = str | os.PathLike[str]
FURTHER_WORK: list[Block] = ["## Further work", "*Write your own ideas here.*"]


def _open(source: Source) -> Run | Study | Suite:
    if isinstance(source, Run):  # It may still hold the user's own game and networks.
        return source
    folder = folder_named(source)
    for candidate in (folder, folder / "confirmation"):
        if (candidate / "study.json").exists():
            return open_study(candidate)
    if not (folder / "config.json").exists():
        raise RunFolderError(
            f"{folder} is neither a run's folder nor a study's. {own_runs()}".strip()
        )
    return Run(folder)


@stopped_in_one_line()
def describe(
    *sources: Source, env: EnvSource | None = None, model: Model | None = None
) -> Document:
    """What `report` writes, to show in a notebook."""
    opened = [_open(source) for source in sources]
    if len(opened) == 1 and isinstance(opened[0], Run):
        return run_report(opened[0], env, model)
    return joint_report(opened)


def _page_of_notebook(path: Path) -> bytes:
    try:
        cells = nbformat.read(path, as_version=4).cells
    except (nbformat.reader.NotJSONError, nbformat.ValidationError, AttributeError) as error:
        raise SettingsError(f"{path} is not a notebook.") from error
    code = [cell for cell in cells if cell.cell_type == "code" and cell.source.strip()]
    if code and not any(cell.outputs for cell in code):
        raise SettingsError(f"{path} has no outputs. Run all its cells, and save it.")
    return render_notebook(path).encode()


def _files(
    sources: tuple[Source, ...], target: Path, env: EnvSource | None, model: Model | None
) -> dict[Path, bytes]:
    document, kind = describe(*sources, env=env, model=model), target.suffix.lower()
    is_editable = kind in (".md", ".ipynb")
    if is_editable and len(sources) == 1 and isinstance(_open(sources[0]), Run):
        document = Document(document.title, document.blocks + FURTHER_WORK)
    if kind == ".md":
        text, images = document.markdown(folder := f"{target.stem}_files")
        return {target.with_name(folder) / k: x for k, x in images.items()} | {
            target: text.encode()
        }
    if kind == ".ipynb":
        # A notebook runs in its own folder.
        given = [repr(Path(os.path.relpath(x, target.parent)).as_posix()) for x in sources]
        given += [
            f"{k}={x!r}" for k, x in {"env": env, "model": model}.items() if isinstance(x, str)
        ]
        code = f"import tennis_lab\n\nreport = tennis_lab.describe({', '.join(given)})"
        return {target: nbformat.writes(document.notebook(code)).encode()}
    return {target: document.page().encode()}


@stopped_in_one_line()
def report(
    *sources: Source,
    out: Source | None = None,
    env: EnvSource | None = None,
    model: Model | None = None,
) -> Path:
    """Write a report of run and study folders, as .html, .md or .ipynb, or a notebook as .html.

    To score one run's weights, `env` and `model` name a game and a network of your own.
    """
    folders = [folder_named(source) for source in sources]
    if out is None:
        raise SettingsError('Name the file to write, as in out="my-report.md".')
    target = Path(out)
    is_page = target.suffix.lower() in (".html", ".htm")
    if len(sources) == 1 and folders[0].suffix == ".ipynb":
        if not is_page:
            raise SettingsError(f"A notebook becomes a web page, so {out} must end in .html.")
        files = {target: _page_of_notebook(Path(sources[0]))}
    elif not is_page and target.suffix.lower() not in (".md", ".ipynb"):
        raise SettingsError(f"{out} must end in .html, .md or .ipynb.")
    else:
        files = _files(sources, target, env, model)
    write_outputs(files)
    return target

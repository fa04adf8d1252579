"""Writes findings as CSV files, plots, Markdown, LaTeX and one HTML page that works offline."""

import base64
import gc
import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from cbandit.core.errors import InputError
from cbandit.core.files import write_file
from cbandit.core.named_files import with_file_names
from cbandit.core.yaml_text import dump_yaml, parse_yaml
from cbandit.report.findings import Findings
from cbandit.report.labels import split_maths
from cbandit.report.latex import latex_table, latex_tables
from cbandit.report.run_findings import run_findings
from cbandit.runs.folder import CONFIG, Run, file_name
from cbandit.runs.records import short_paths
from cbandit.tables.spreadsheet import to_csv

_MANY_PANELS = 12
"""After a figure with more panels than this, its memory is freed at once."""


def _markdown(text: object, formulas: Sequence[str] = ()) -> str:
    """Escape text for Markdown, on one line, except for `formulas`. An underscore inside a word is harmless."""
    harmless = [formula for formula in formulas if not re.search(r"[<>|`\[\]]", formula)]
    parts = split_maths(" ".join(str(text).split()), harmless)
    parts[::2] = [
        re.sub(r"[\\`*\[\]<>|$~&#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", part) for part in parts[::2]
    ]
    return "".join(parts)


def _template(name: str, formulas: Sequence[str] = ()) -> Template:
    templates = Environment(
        loader=PackageLoader("cbandit.report"),
        autoescape=name.endswith(".html"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["md"] = partial(_markdown, formulas=formulas)
    templates.filters["url"] = quote
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return templates.get_template(name)


def notebook_html(findings: Findings, folder: Path, notes: Sequence[str]) -> str:
    """Return HTML for a notebook: the verdict, the main tables, and the first plot if the folder has it."""
    plots = [folder / f"{picture.name}.png" for picture in findings.pictures[:1]]
    image = base64.b64encode(plots[0].read_bytes()).decode() if plots and plots[0].is_file() else None
    return _template("notebook.html").render(findings=findings, folder=folder, notes=notes, image=image)


def write_tables(folder: Path, findings: Findings) -> None:
    for name, frame in findings.frames.items():
        write_file(folder / f"{name}.csv", to_csv(frame))


def write_report(folder: Path, findings: Findings, data_notes: Sequence[str] = (), config: str = "") -> None:
    """Write the plots, summary.md, report.html and the LaTeX tables."""
    from cbandit.report.plots import render, rendering_as

    images = {}
    for picture in findings.pictures:
        with rendering_as(findings.appearance):
            images[picture.name] = rendered = render(picture.source)
        for suffix, content in rendered.files.items():
            write_file(folder / f"{picture.name}.{suffix}", content)
        if len(rendered.tiles) > _MANY_PANELS:
            gc.collect()  # a figure has reference cycles, which keep its pixels alive

    formulas = findings.appearance.formulas
    templates = {"summary.md": _template("summary.md", formulas), "report.html": _template(findings.page)}
    for name, template in templates.items():
        write_file(
            folder / name,
            template.render(findings=findings, images=images, data_notes=data_notes, config=config),
        )
    if findings.tables:
        named = [table for table in findings.tables if table.latex_name]
        write_file(folder / "summary.tex", latex_tables(named or findings.tables[:1], formulas))
        for table in named if len(named) > 1 else ():
            write_file(folder / f"table-{file_name(table.latex_name)}.tex", latex_table(table, formulas))


def publish(run: Run, out: Path, report: bool = True) -> Findings:
    """Compute a run's findings, and write its CSV files and, if `report` is true, its plots and pages."""
    findings = run_findings(run)
    write_tables(out, findings)
    if report:
        write_report(out, findings, [*run.manifest.rows_used, *run.manifest.notes], _shown_config(run))
    return findings


def _shown_config(run: Run) -> str:
    """Return the run's config as the page shows it. Pages get shared, so paths are cut to their last components."""
    try:
        content = parse_yaml((run.folder.path / CONFIG).read_bytes(), CONFIG)
    except OSError, InputError:
        return ""
    origin = Path(run.manifest.folder or run.folder.path.resolve())
    full = {name: os.path.normpath(origin / name) for name in run.manifest.data_sha256}
    short = short_paths(full.values())
    return dump_yaml(with_file_names(content, {name: short[path] for name, path in full.items()}))

"""Rendering a template to one HTML file, with its styles and scripts inlined."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from matinee_export.errors import InputError
from matinee_training.data.output_file import open_atomic_output
from matinee_training.evaluation.metrics import METRICS


def prepare_report_path(output_path: Path) -> None:
    """Create the parent directory. Reject a non-HTML path early: it may be a data file."""
    if output_path.suffix.lower() not in (".html", ".htm") or output_path.is_dir():
        raise InputError(
            f"cannot write a report to {output_path}: expected a file name that ends in .html"
        )
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {output_path}: {error}") from None


def write_page(output_path: Path, template: str, **context: Any) -> None:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_number"] = format
    page = environment.get_template(template).render(
        plotly=get_plotlyjs(), metrics=METRICS, **context
    )
    with open_atomic_output(output_path) as staging_path:
        staging_path.write_text(page, encoding="utf-8")

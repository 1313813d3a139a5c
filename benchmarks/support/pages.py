"""Markdown output of the benchmarks."""

from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs" / "benchmarks"


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def format_columns(columns):
    """Format {column title: {row label: value}} as a table."""
    labels = next(iter(columns.values()))
    rows = [[label, *(column[label] for column in columns.values())] for label in labels]
    return format_table(["", *columns], rows)


def write_page(name, text):
    """Print a page, and write it to docs/benchmarks."""
    print(text, flush=True)
    (DOCS_DIRECTORY / f"{name}.md").write_text(f"{text.rstrip()}\n", "utf-8")

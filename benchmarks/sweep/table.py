"""The sweep's results as Markdown."""

from benchmarks import markdown
from benchmarks.sweep.figures import summary_figures
from benchmarks.sweep.references import is_doubtful, load_references
from benchmarks.sweep.results import Result
from benchmarks.timing import Measurement

TITLES = [
    "Model",
    "Scale",
    "Method",
    *(title for engine in ("Ours", "pymc-extras", "nutpie") for title in (f"{engine}, s", "MB", "Error")),
]
LEGEND = """Our seconds are cold / warm, and the peers' are warm. MB is the process's peak. Error is the worst
error against a long NUTS run, as a share of its limit: above 1 breaks the accuracy promise. † marks a reference that
failed its own diagnostics."""


def sweep_report(results: list[Result]) -> str:
    doubtful = {label for label, reference in load_references().items() if is_doubtful(reference)}
    rows = [
        markdown.row(_cells(result, result.label in doubtful)) for result in sorted(results, key=lambda each: each[:2])
    ]
    figures = map(markdown.row, summary_figures(results, doubtful))
    return "\n".join(
        [markdown.header(TITLES), *rows, "", LEGEND, "", markdown.header(["Figure", "Target", "Found"]), *figures]
    )


def _cells(result: Result, doubtful: bool) -> list[object]:
    engines = [cell for each in (result.ours, result.extras, result.nutpie) for cell in _engine_cells(each)]
    method = result.ours.details.get("method", markdown.MISSING)
    return [f"`{result.name}`" + "†" * doubtful, result.scale, method, *engines]


def _engine_cells(measurement: Measurement) -> list[str]:
    error = measurement.details.get("error")
    error_cell = markdown.MISSING if error is None else f"**{markdown.number(error)}**" if error > 1 else f"{error:.2f}"
    return [markdown.seconds_cell(measurement), markdown.number(measurement.megabytes), error_cell]

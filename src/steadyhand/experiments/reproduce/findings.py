"""The finished runs of an experiment, and the files that publish what they show."""

from __future__ import annotations

import csv
import io
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import msgspec
from matplotlib.figure import Figure

from steadyhand.documents import read_bounded, write_atomically
from steadyhand.runs.folder import Row, RunFolder
from steadyhand.runs.report.page import Section, write_page
from steadyhand.runs.sweep.plan import RESULT

# A row of a table, by column. None is a figure that diverged, or was never reached.
Record = dict[str, Any]


class Result(TypedDict, total=False):
    """A row of `results.csv`: one seed of one method. Each experiment has its own figures."""

    method: str
    seed: int | None  # None for the PI
    certified: bool
    steps: int
    # Robustness:
    cost_training: float | None
    failures_training: int
    final_error_training: float | None
    cost_shifted: float | None
    failures_shifted: int
    final_error_shifted: float | None
    peak_force_N_shifted: float | None
    # The arm:
    steps_to_90_percent: int | None
    success_rate: float
    success_rate_shifted: float
    share_under_1N_in_training: float
    peak_force_N_in_training: float
    penetration_mm_in_training: float
    contact_share_in_training: float


class Run(NamedTuple):
    seed: int
    folder: Path
    result: dict[str, Any]  # whether it is certified, and both evaluations
    metrics: list[Row]

    @classmethod
    def read(cls, seed: int, folder: Path) -> Run:
        result = msgspec.json.decode(read_bounded(folder / RESULT))
        return cls(seed, folder, result, RunFolder(folder).metrics())

    def record(self, method: str) -> Record:
        steps, certified = int(self.metrics[-1]["steps"]), self.result["certified"]
        return {"method": method, "seed": self.seed, "certified": certified, "steps": steps}


Runs = dict[str, list[Run]]  # by method


class Findings(NamedTuple):
    figures: dict[str, tuple[Figure, str]]  # by file name, each with its caption
    tables: dict[str, list[Record]]  # by file name; "results" has a row for every seed


def publish(out: Path, title: str, preface: str, findings: Findings) -> None:
    """Each figure as a PNG, each table as CSV, and all of them in report.html."""
    sections = [Section("What was run", preface)]
    for name, (figure, caption) in findings.figures.items():
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=100)
        write_atomically(out / f"{name}.png", image.getvalue())
        sections.append(Section(name.capitalize(), caption, figure))
    for name, records in findings.tables.items():
        header, text = list(records[0]), io.StringIO()
        rows = [header, *([_cell(record[key]) for key in header] for record in records)]
        csv.writer(text, lineterminator="\n").writerows(rows)
        write_atomically(out / f"{name}.csv", text.getvalue().encode())
        sections.append(Section(f"{name}.csv", table=rows))
    write_page(out, title, None, sections)


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)

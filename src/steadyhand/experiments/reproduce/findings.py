"""The finished runs of an experiment, and the files that publish what they show."""

from __future__ import annotations

import csv
import io
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from matplotlib.figure import Figure

from steadyhand.documents import read_bounded, write_atomically
from steadyhand.runs.folder import Row, RunFolder
from steadyhand.runs.report.page import Section, write_page
from steadyhand.runs.sweep.plan import RESULT

Record = dict[str, Any]  # one row of a table; None is a figure that diverged, or was never reached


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

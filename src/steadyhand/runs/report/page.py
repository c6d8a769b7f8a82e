"""One HTML file that needs nothing else. All text is escaped, and figures are embedded."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jinja2

from steadyhand.certificate.statement import Certificate
from steadyhand.documents import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Section(NamedTuple):
    heading: str
    text: str = ""
    figure: Figure | None = None
    table: Sequence[Sequence[str]] | None = None  # the first row is the header


def write_page(
    folder: Path, title: str, certificate: Certificate | str | None, sections: Sequence[Section]
) -> None:
    """Write `report.html`. In place of a certificate, give the reason why there is none."""
    loader = jinja2.PackageLoader("steadyhand.runs.report", ".")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("page.html")
    page = template.render(
        title=title,
        statement=certificate.statement() if isinstance(certificate, Certificate) else None,
        reason=certificate if isinstance(certificate, str) else None,
        sections=sections,
        embedded=_embedded,
    )
    write_atomically(folder / "report.html", page.encode())


def _embedded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()

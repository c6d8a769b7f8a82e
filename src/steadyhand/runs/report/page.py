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
    figure: Figure | list[Figure] | None = None  # several stand side by side where they fit
    table: Sequence[Sequence[str]] | None = None  # the first row is the header
    facts: Sequence[tuple[str, str]] = ()  # labels and figures, which are set large
    points: Sequence[str] = ()

    @property
    def figures(self) -> list[Figure]:
        if self.figure is None:
            return []
        return self.figure if isinstance(self.figure, list) else [self.figure]


def write_page(
    folder: Path,
    title: str,
    certificate: Certificate | str | None,
    sections: Sequence[Section],
    headline: str = "",
) -> None:
    """Write `report.html`. In place of a certificate, give the reason why there is none.

    The page opens with the certificate's `headline`, and ends with its whole statement.
    """
    loader = jinja2.PackageLoader("steadyhand.runs.report", ".")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("page.html")
    page = template.render(
        title=title,
        statement=certificate.statement() if isinstance(certificate, Certificate) else None,
        reason=certificate if isinstance(certificate, str) else None,
        headline=headline,
        sections=sections,
        embedded=_embedded,
    )
    write_atomically(folder / "report.html", page.encode())


def _embedded(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()

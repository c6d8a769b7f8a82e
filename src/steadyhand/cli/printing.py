"""Printing a certificate, a refusal or a table."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click

from steadyhand.errors import NotCertified

if TYPE_CHECKING:
    from steadyhand.certificate.statement import Certificate

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


@contextlib.contextmanager
def refusal_as_json(as_json: bool) -> Iterator[None]:
    try:
        yield
    except NotCertified as refusal:
        if as_json:
            click.echo(json.dumps(refusal.summary(), indent=2))
        raise


def print_verdict(find: Callable[[], Certificate], as_json: bool) -> None:
    with refusal_as_json(as_json):
        certificate = find()
    click.echo(json.dumps(certificate.summary(), indent=2) if as_json else repr(certificate))


def print_table(rows: list[list[str]]) -> None:
    """The first column holds labels, and the others figures."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *cells in rows:
        click.echo("  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip())

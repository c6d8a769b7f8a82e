"""Measure steadyhand beside its peers. A row is met when its ratio reaches its target.

    python benchmarks/run.py                    # a table
    python benchmarks/run.py --json             # a list of rows
    python benchmarks/run.py --only ppo-10      # the rows whose names start so
    python benchmarks/run.py --list             # the rows' names

All rows together take hours, and need an idle machine.

Each module in MODULES has ROWS, a dict from a row's name to a function of no arguments that returns
{"ratio": ..., "target": ...} and any figures behind them. Higher ratios are better.
"""

import argparse
import importlib
import json
import sys
import traceback
from pathlib import Path

MODULES = ["learners*.py", "loops*.py", "arm*.py", "jobs.py", "features.py"]


def collect():
    rows = {}
    for pattern in MODULES:
        for path in sorted(Path(__file__).parent.glob(pattern)):
            rows |= getattr(importlib.import_module(path.stem), "ROWS", {})
    return rows


def measure(name, function):
    """A row that fails has no ratio, and does not cost the others theirs."""
    print(f"measuring {name}", file=sys.stderr, flush=True)
    try:
        return {"name": name, **function()}
    except Exception as error:
        traceback.print_exc()
        return {"name": name, "ratio": None, "target": None, "error": str(error)}


def describe(row):
    if row["ratio"] is None:
        return f"{row['name']:<40} FAILED: {row['error']}"
    verdict = "met" if row["ratio"] >= row["target"] else "MISSED"
    lines = [f"{row['name']:<40} {row['ratio']:8.2f}  target {row['target']:<5g} {verdict}"]
    for key, value in row.items():
        if key not in ("name", "ratio", "target"):
            lines.append(f"    {key}: {json.dumps(value)}")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", action="store_true", help="print the rows as JSON")
    parser.add_argument("--only", action="append", metavar="NAME", help="may be repeated")
    parser.add_argument("--list", action="store_true", help="print the rows' names, and stop")
    options = parser.parse_args()
    known = collect()
    if options.list:
        return print(*known, sep="\n")
    for prefix in options.only or ():
        if not any(name.startswith(prefix) for name in known):
            parser.error(f"no row starts with {prefix!r}. The rows: {', '.join(known)}")
    prefixes = tuple(options.only or [""])
    rows = [measure(name, row) for name, row in known.items() if name.startswith(prefixes)]
    print(json.dumps(rows, indent=2) if options.json else "\n".join(map(describe, rows)))
    return any(row["ratio"] is None for row in rows)


if __name__ == "__main__":
    sys.exit(main())

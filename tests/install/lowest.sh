#!/bin/sh
# Run the tests on the lowest versions that pyproject.toml declares, in a new environment.
# It needs uv and takes a few minutes, so CI does not run it. Arguments go to pytest.
#
#     tests/install/lowest.sh [tests/plants ...]
set -eu
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

uv venv --quiet --python 3.11 "$work"
uv pip install --quiet --python "$work" --resolution lowest-direct \
    --requirements pyproject.toml --all-extras --group dev --editable .
uv pip freeze --python "$work"
"$work/bin/pytest" "$@"

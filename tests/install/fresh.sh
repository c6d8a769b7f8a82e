#!/bin/sh
# Install the last commit in a new environment outside the checkout, and run it with no display and
# no network. It needs uv, cc and Linux's unshare, and takes a few minutes, so CI does not run it.
#
#     tests/install/fresh.sh wheel|git PYTHON
set -eu
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

case $1 in
wheel)
    git clone --quiet "$checkout" source
    uv build --quiet --wheel --python "$2" --out-dir dist source
    rm -rf source
    package=$(echo dist/*.whl)
    ;;
git) package="git+file://$checkout" ;;
*) echo "the source is wheel or git, not $1" >&2 && exit 2 ;;
esac
uv venv --quiet --python "$2" full
uv pip install --quiet --python full "$package"
uv venv --quiet --python "$2" small
uv pip install --quiet --python small numpy msgspec safetensors
uv pip install --quiet --python small --no-deps "$package"

offline() {
    echo "+ $*"
    env -i PATH="$work/full/bin:/usr/bin:/bin" HOME="$work" unshare --map-root-user --net "$@"
}
offline steadyhand init plant.toml
offline steadyhand train peg-touch --out peg --steps 100000
offline steadyhand check peg
offline steadyhand evaluate peg --episodes 50
offline steadyhand export peg --out c
offline cc -std=c99 -Wall -Wextra -pedantic -Werror -c c/controller.c
offline steadyhand export peg --format onnx --out onnx 2>&1 | grep 'pip install'
offline steadyhand train peg-maze --out maze --steps 5000
offline steadyhand evaluate maze --episodes 1
offline steadyhand export maze --out arm
offline python -c 'import steadyhand, gymnasium; gymnasium.make("steadyhand/PegTouch-v0").reset()'
offline small/bin/python -c 'import steadyhand as s; print(s.load("peg").step([0, 0], [0, -1]), s.load("maze"))'
echo "passed: $1, $(full/bin/python -V)"

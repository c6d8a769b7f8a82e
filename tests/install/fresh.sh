#!/bin/sh
# Install the last commit in a new environment outside the checkout, and run it with no display and
# no network. It needs uv, cc, OSMesa and Linux's unshare, and takes minutes, so CI does not run it.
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
    address="file://$work/$package"
    ;;
git) package="git+file://$checkout" address=$package ;;
*) echo "the source is wheel or git, not $1" >&2 && exit 2 ;;
esac
uv venv --quiet --python "$2" full
uv pip install --quiet --python full "$package"
uv venv --quiet --python "$2" small
uv pip install --quiet --python small numpy msgspec safetensors
uv pip install --quiet --python small --no-deps "$package"
for extra in control onnx ray video; do
    uv venv --quiet --python "$2" "with-$extra"
    uv pip install --quiet --python "with-$extra" "steadyhand[$extra] @ $address"
done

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
offline steadyhand export peg --precision float32 --out single
offline cc -DCONTROLLER_SELF_TEST_MAIN single/*.c -lm -o self_test
offline ./self_test
offline steadyhand export peg --format fmu --out fmu
awk 'BEGIN { for (k = 0; k < 300; k++) { u = int(k / 50) % 2; print u, y + rand() / 99; y += (u - y) / 9 } }' >log.txt
offline steadyhand identify log.txt --period 1 --input 1 --output 2 --out fitted.toml
offline steadyhand check "$checkout/pretrained/peg-insert"
offline steadyhand train peg-maze --out maze --steps 5000
offline steadyhand evaluate maze --episodes 1
offline steadyhand export maze --out arm
offline python -c 'import steadyhand, gymnasium; gymnasium.make("steadyhand/PegTouch-v0").reset()'
offline small/bin/python -c 'import steadyhand as s; print(s.load("peg").step([0, 0], [0, -1]), s.load("maze"))'
offline small/bin/python -c 'import steadyhand as s; print(s.load("peg", compiled=True).step([0, 0], [0, -1]))'
offline small/bin/python -c "import steadyhand as s; print(s.load('$checkout/pretrained/peg-insert', dt=0.001))"

offline with-control/bin/python -c 'import steadyhand as s; print(s.closed_loop("peg").poles())'
offline with-onnx/bin/steadyhand export peg --format onnx --out onnx
offline with-onnx/bin/python -c 'import onnxruntime; onnxruntime.InferenceSession("onnx/controller.onnx")'
offline with-ray/bin/python -c 'import ray, steadyhand.runs.sweep.cluster' # it starts no cluster
offline env MUJOCO_GL=osmesa with-video/bin/steadyhand play "$checkout/pretrained/peg-insert" --video insert.mp4
echo "passed: $1, $(full/bin/python -V)"

#!/usr/bin/env bash
# Tests against the oldest wheels that pyproject.toml admits. Needs uv. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export VIRTUAL_ENV=$scratch/env

python -m venv --without-pip "$VIRTUAL_ENV"
uv pip compile pyproject.toml --quiet --resolution lowest-direct --only-binary :all: \
    --extra={atari,doom,minari,mpe,mujoco,onnx} --output-file "$scratch/oldest.txt"
uv pip install --quiet --requirement "$scratch/oldest.txt" --editable . \
    hypothesis playwright pytest pytest-xdist
[ $# -gt 0 ] || set -- tests/*/test_{cli,export_operations,figures,log_layouts,play,report}.py \
    tests/*/test_{robot_logs,sharing,table_logs}.py \
    tests/envs/test_game_rules.py::test_an_atari_image_is_the_maximum_of_the_emulators_last_two_frames
"$VIRTUAL_ENV/bin/python" -m pytest --disable-warnings "$@"

#!/usr/bin/env bash
# Install the committed project and use it outside the checkout: from a wheel into a read-only
# environment, and from a git URL with each direct dependency at its declared lower bound.
set -euo pipefail
uv=${UV:-uv}
repository=$(cd "$(dirname "$0")/../.." && pwd)
work_directory=$(mktemp -d)
trap 'chmod -R u+w "$work_directory"; rm -rf "$work_directory"' EXIT
chmod 755 "$work_directory"
cd "$work_directory"
git clone --quiet "$repository" source
cp source/examples/demo.py source/README.md source/tests/release/run_user_workflow.py .

create_environment() {
    "$uv" venv --quiet --python "$(cat source/.python-version)" "$1"
    "$uv" pip install --quiet --python "$1" "${@:2}" source/plugins/sklearn-dynx-occlusion
}

check_installation() {
    "$@" demo.py
    "$@" run_user_workflow.py
    "$@" -m sklearn_dynx | grep occlusion
    "$@" -c "import importlib.resources as r; assert r.files('sklearn_dynx').joinpath('py.typed').is_file()"
}

"$uv" build --quiet --wheel --out-dir dist source
create_environment wheel dist/*.whl
# Permissions do not bind root, so a file named __pycache__ blocks each cache directory.
find wheel/lib/*/site-packages/sklearn_dynx -type d -exec touch {}/__pycache__ \;
find wheel -type d -exec chmod a-w {} +
check_installation env XDG_CACHE_HOME="$work_directory/cache" wheel/bin/python
find cache -name '*.nbi' -print -quit | grep --quiet .

create_environment git --resolution lowest-direct --requirements source/pyproject.toml \
    "sklearn-dynx @ git+file://$repository"
check_installation git/bin/python

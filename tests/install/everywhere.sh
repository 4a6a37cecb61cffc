#!/usr/bin/env bash
# Installs the last commit in each way that a stranger would, outside the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
git clone --quiet "$root" source
python=$(python3 -c 'import sys; print(sys._base_executable)')

# The README's first example needs only the base install.
example() { awk -v n="$1" '/^```/ { on = /python/ && ++seen == n; next } on' source/README.md; }

try() {
  "$python" -m venv "$1"
  "$1/bin/pip" install --quiet "$2"
  example 1 | "$1/bin/python"
  "$1/bin/siluet" eval silu -1.28 | grep -e -0.2785
  ("$1/bin/siluet" plot silu -o x.png 2>&1 || true) | grep -F "pip install 'siluet[cli]'"
  ("$1/bin/python" -c "import siluet.torch" 2>&1 || true) | grep -F "pip install 'siluet[torch]'"
}

try git "git+file://$work/source"
git/bin/pip install --quiet build
git/bin/python -m build --sdist --outdir dist source >/dev/null
try sdist dist/*.tar.gz
git/bin/pip wheel --quiet --no-deps --wheel-dir dist ./source
wheel=$(echo dist/*.whl)
try wheel "$wheel"
du -h dist/*

wheel/bin/pip install --quiet "${wheel}[cli,torch]"
for n in 2 3; do example $n | wheel/bin/python; done
wheel/bin/siluet demo
wheel/bin/siluet diagnose --report report.html >/dev/null
wheel/bin/python -c "from sklearn.datasets import load_wine as f; f(as_frame=True).frame.to_csv('wine.csv')"
wheel/bin/siluet fit wine.csv --target target -o wine.model
wheel/bin/siluet predict wine.model wine.csv | wc -l | grep -x 179

ctest --build-and-test source/examples subproject --build-generator Ninja \
  --build-options -DSILUET_SOURCE="$work/source" -DCMAKE_BUILD_TYPE=Release \
  --test-command ctest --no-tests=error | grep "tests passed"

# The Python package: its wheel, installed outside the checkout and used with no compiler on the path, runs the
# package's tests and the manual's Python examples.
source .ci/page.sh
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

diff <(sed '1d; /^\[tool.maturin\]/,$d' pyproject.toml) <(sed '1d; /^\[tool.maturin\]/,$d' compiler/python/pyproject.toml)
python3 -m venv --without-pip "$scratch/venv"
pip --python "$scratch/venv/bin/python" install --quiet --no-compile target/ci-wheel/*.whl ipython pandas

cp -r tests/python_package "$scratch/tests"
# Searches are cut short.
cat - <(page_script docs/python.md python) >"$scratch/manual.py" <<'END'
import treeforge
limits = {"budget": 2e4, "max_steps": 10, "threads": 1}
treeforge.evolve = lambda *arguments, run=treeforge.evolve, **options: run(*arguments, **options | limits)
END
cd "$scratch"
run_python() { env -u VIRTUAL_ENV -u PYTHONPATH -u PYTHONDONTWRITEBYTECODE PATH=/nonexistent venv/bin/python "$@"; }
run_python -m unittest discover --start-directory tests
run_python manual.py >/dev/null

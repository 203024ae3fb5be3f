# The README's test command, without the Python packages that the other checks have on their path.
PATH=${PATH#"$CI_TOOLS/venv/bin:"} cargo test --workspace

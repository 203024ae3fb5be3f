# Formatting, lints and types, for all Rust and Python.
cargo fmt --all --check
cargo clippy --workspace --all-targets --features treeforge-fuzz/targets -- -D warnings
cargo clippy --package treeforge --no-default-features -- -D warnings
ruff format --check
ruff check
git ls-files -z '*.py' ':!tests' | xargs -0 --no-run-if-empty mypy

# The pandemic town against the original simulator's traffic, outbreaks and scores.
cargo test --release --package treeforge-envs --features pandemic --test pandemic -- --ignored

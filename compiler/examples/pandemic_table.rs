//! Prints the tables of docs/pandemic.md, with a row for each policy file named:
//!
//! ```sh
//! cargo run --release --example pandemic_table -- run/best.policy
//! ```

use treeforge::policy::Policy;
use treeforge::rollout::pandemic::compare;

fn main() -> treeforge::Result<()> {
    let paths: Vec<String> = std::env::args().skip(1).collect();
    let policies = paths
        .iter()
        .map(Policy::load)
        .collect::<Result<Vec<_>, _>>()?;
    let trees: Vec<_> = paths.iter().map(String::as_str).zip(&policies).collect();
    print!("{}", compare(&trees, 0..1000)?);
    Ok(())
}

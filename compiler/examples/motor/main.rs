//! The whole command line for a plant of your own:
//!
//! ```sh
//! cargo run --release --example motor -- evolve Motor --out run
//! ```

mod plant;

use std::process::ExitCode;

use treeforge::rollout::{OnLanes, Plants};

fn main() -> ExitCode {
    treeforge::cli::main(Plants::default().with(OnLanes::new(plant::Motor)))
}

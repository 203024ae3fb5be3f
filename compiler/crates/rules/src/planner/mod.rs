//! POMCP (Silver and Veness) over any [`Model`], with the two problems of Mazzi, Castellini and
//! Farinelli.
//!
//! ```
//! use treeforge_rules::planner::{Settings, Tiger, plan};
//!
//! let settings = Settings { runs: 4, simulations: 4096, ..Settings::default() };
//! let mut csv = Vec::new();
//! let summary = plan(&Tiger, &settings, &mut csv, "tiger.csv".as_ref(), &|| {})?;
//! assert_eq!(summary.simulations, 4096 * summary.steps);
//! assert!(csv.starts_with(b"run,step,action,p_left,p_right\n0,0,listen,"));
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod model;
mod pomcp;
mod runs;
mod tiger;
mod velocity;

pub use model::{Model, Random, Transition};
pub use runs::{MAX_SIMULATIONS, Settings, ShieldSettings, Summary, plan};
pub use tiger::Tiger;
pub use velocity::VelocityRegulation;

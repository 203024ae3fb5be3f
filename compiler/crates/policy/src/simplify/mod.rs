//! A smaller tree that behaves the same.
//!
//! [`exact`] changes no decision. [`Visits`] also drops the branches that given inputs never
//! reach, and so changes decisions elsewhere.
//!
//! ```
//! use treeforge_policy::Policy;
//!
//! let policy: Policy = "inputs x  actions left, right
//!     if x < 0 { if x < 1 { left } else { right } } else { right }".parse()?;
//! assert_eq!(treeforge_policy::simplify::exact(&policy).tree.split_count(), 1);
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod exact;
#[cfg(test)]
mod tests;
mod visits;

pub use exact::exact;
pub use visits::Visits;

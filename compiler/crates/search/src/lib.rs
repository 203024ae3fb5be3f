//! The searches for a tree: the default one, and the paper's.

pub mod default;
pub mod paper;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use treeforge_policy::{Controller, Interface, Law, Result, Sketch, Tree};
use treeforge_rollout::{Candidate, Conditions, Simulator};

/// The episodes that a search may run. Reported scores use seeds from 0, so never these.
pub const SEARCH_SEEDS: Range<u64> = 1 << 30..1 << 31;

/// The conditions that a tree may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grammar {
    /// Each condition compares one input with a number.
    Orthogonal,
    /// Each condition weighs every input.
    Oblique,
    /// Each condition has the terms that outweigh the complexity penalty.
    Mixed,
}

impl std::fmt::Display for Grammar {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Orthogonal => "orthogonal",
            Self::Oblique => "oblique",
            Self::Mixed => "mixed",
        })
    }
}

/// What a search is asked to do.
#[derive(Clone)]
pub struct Task<'a> {
    /// The plant.
    pub simulator: &'a dyn Simulator,
    /// The plant's inputs and controls, with the output ranges that the result will declare.
    pub interface: Interface,
    /// How its episodes run.
    pub conditions: Conditions,
    /// The seed of all the search's random numbers.
    pub seed: u64,
    /// The conditions allowed, if not the method's own choice.
    pub grammar: Option<Grammar>,
    /// The most splits in a tree.
    pub max_splits: Option<usize>,
    /// The most terms in a condition, and in each output of a leaf.
    pub max_terms: Option<usize>,
    /// The steps of the plant to spend, if not the method's own choice.
    pub budget: Option<u64>,
    /// A policy to start from, or a sketch to complete.
    pub start: Option<Sketch>,
    /// Laws that compete from the first race on, such as the students of a teacher. Unlike `start`,
    /// they win no tie. Those that the task's limits or its sketch rule out are ignored.
    pub initial_laws: Vec<Law>,
    /// Whether the search may add `let` lines.
    pub adds_state: bool,
    /// For each action, the tree that replaces a leaf with that action, as a shield needs; or none.
    pub action_substitutes: Vec<Tree>,
}

impl<'a> Task<'a> {
    /// A search of `simulator` with seed 0, in which the method makes every other choice.
    pub fn new(simulator: &'a dyn Simulator) -> Self {
        Self {
            simulator,
            interface: simulator.description().interface.clone(),
            conditions: Conditions::exact(simulator),
            seed: 0,
            grammar: None,
            max_splits: None,
            max_terms: None,
            budget: None,
            start: None,
            initial_laws: Vec::new(),
            adds_state: true,
            action_substitutes: Vec::new(),
        }
    }

    /// `law` with the task's outputs.
    pub fn controller<'t>(&'t self, law: &'t Law) -> Controller<'t> {
        Controller::new(&law.tree, self.interface.controls.outputs())
            .with_lets(&law.lets, self.interface.inputs.len())
    }

    /// The start, if it has holes.
    pub fn sketch(&self) -> Option<&Sketch> {
        self.start.as_ref().filter(|start| !start.is_complete())
    }

    /// The law of the start, if it has no holes.
    pub fn to_start_law(&self) -> Option<Law> {
        let start = self.start.as_ref().filter(|start| start.is_complete());
        start.map(|start| start.policy.to_law())
    }
}

/// The `candidates` that no simpler one matches, simplest first. The `chosen` one is always among
/// them, and hides those that only spend more digits or terms on a score within its error.
pub fn compute_front(mut candidates: Vec<Candidate>, chosen: Option<&Candidate>) -> Vec<Candidate> {
    if let Some(chosen) = chosen {
        candidates.retain(|other| {
            let (complexity, chosen_complexity) = (other.law.complexity(), chosen.law.complexity());
            complexity < chosen_complexity
                || (complexity > chosen_complexity
                    && other.score.mean > chosen.score.mean + other.score.standard_error())
        });
        candidates.push(chosen.clone());
    }
    candidates.sort_by(|a, b| {
        a.law
            .complexity()
            .total_cmp(&b.law.complexity())
            .then(b.score.mean.total_cmp(&a.score.mean))
    });
    let mut highest = f64::NEG_INFINITY;
    candidates.retain(|candidate| {
        let is_higher = candidate.score.mean > highest;
        highest = highest.max(candidate.score.mean);
        is_higher || Some(candidate) == chosen
    });
    candidates
}

/// Where a search stands.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SearchProgress {
    /// The tree that it would return now.
    pub best: Option<Candidate>,
    /// The trees that no simpler one matches, simplest first.
    pub front: Vec<Candidate>,
    /// The steps of live episodes run so far.
    pub steps: u64,
    /// The fraction of the work that is done, from 0 to 1.
    pub completed_fraction: f64,
}

/// A search that advances in short steps. Between two of them its complete state can be saved
/// (with postcard) and restored, and the result is then the same as that of an unbroken run.
pub trait Method: Serialize + serde::de::DeserializeOwned {
    /// Works for at most a few seconds, by an amount that depends on no clock and no thread count.
    fn advance(&mut self, task: &Task<'_>) -> Result<()>;

    /// Whether no work is left.
    fn is_finished(&self) -> bool;

    /// Where it stands.
    fn progress(&self) -> SearchProgress;
}

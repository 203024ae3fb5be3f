//! Recovers the `let` lines of a controller with state from its log.
//!
//! [`Sequences`] puts the rows in time order. `pid` proposes linear controllers for continuous
//! outputs, and `switching` trees for actions and relays. Every proposal is judged in a *free run*:
//! on the logged inputs, but with its own previous outputs. With the logged ones, any controller
//! that repeats its previous output would seem accurate.

mod identification;
mod lines;
mod minimize;
mod neighbours;
mod pid;
mod sequences;
mod switching;
mod tuning;

use treeforge_policy::{Controls, Interface, Policy, Tree};

use self::sequences::Sample;
pub(super) use self::sequences::{Sequences, Set};
use super::examples::{Examples, TrainingProblem};
use super::refine::RefinementScope;
use super::{DistilledPolicy, Settings, search_structures};

/// A model with more state must multiply the validation loss by at most this.
const MAX_LOSS_RATIO: f64 = 0.5;
/// The factor on a loss after a warm start, when it is compared with one from a reset.
const WARM_START_HANDICAP: f64 = 5.0;
/// A loss below this, as a fraction of the variance or of the decisions, counts as exact.
const NEGLIGIBLE_LOSS: f64 = 2e-5;
/// State must correct at least this many actions of the validation set.
const MIN_CORRECTED_ROWS: f64 = 10.0;
/// Models are compared on at most this many rows of the validation set.
const VALIDATION_ROWS: usize = 20_000;
/// The most splits in a tree that reads `let` lines.
const MAX_STATEFUL_SPLITS: usize = 12;

/// A policy and its free-run loss on the validation set.
#[derive(Clone)]
struct Model {
    policy: Policy,
    loss: f64,
}

/// Models with the same kinds of `let` line.
struct Front {
    /// Not empty. In ascending order of size and descending order of loss.
    models: Vec<Model>,
    chosen: usize,
    /// Whether the losses are those after a warm start.
    has_warm_start: bool,
}

/// A front of stateful policies.
pub(super) struct Recovery {
    pub(super) front: Vec<DistilledPolicy>,
    pub(super) chosen: usize,
    /// See [`Distillation::warm_start_steps`](super::Distillation::warm_start_steps).
    pub(super) warm_start_steps: usize,
}

/// Whether a stateless tree with this validation `loss` on `row_count` rows leaves enough to gain.
pub(super) fn may_gain(interface: &Interface, loss: f64, row_count: usize) -> bool {
    is_clearly_lower(interface, 0.0, loss, row_count)
}

fn is_clearly_lower(interface: &Interface, loss: f64, reference: f64, row_count: usize) -> bool {
    let min_gain = match interface.controls {
        Controls::Outputs(_) => NEGLIGIBLE_LOSS,
        _ => (MIN_CORRECTED_ROWS / row_count as f64).max(0.001),
    };
    loss <= MAX_LOSS_RATIO * reference && reference - loss >= min_gain
}

/// Stateful policies with the declarations of `template`, if they are clearly more accurate than
/// stateless ones. `compute_stateless_loss` gives the lowest validation loss of a stateless tree.
pub(super) fn recover(
    sequences: &Sequences,
    template: &Policy,
    settings: &Settings,
    compute_stateless_loss: impl FnOnce() -> f64,
) -> Option<Recovery> {
    let validation = sequences.select(&[Set::Validation], VALIDATION_ROWS);
    let switching = switching::search(sequences, template, settings, &validation);
    let front = switching.or_else(|| pid::search(sequences, template, settings, &validation))?;
    let best = &front.models[front.chosen];
    let has_state = best.policy.is_stateful() && best.policy.validate().is_ok();
    let reference = has_state.then(compute_stateless_loss)?;
    let is_better =
        |loss| is_clearly_lower(&template.interface, loss, reference, validation.row_count());
    let validation_start = validation.with_warm_start(front.has_warm_start);
    // A warm start gives each run an offset of its own, which the stateless tree does not get.
    let handicap = if front.has_warm_start {
        WARM_START_HANDICAP
    } else {
        1.0
    };
    if !is_better(handicap * best.loss)
        || !neighbours::is_outperformed(sequences, &best.policy, &validation_start)
    {
        return None;
    }
    let needs_warm_start = pid::reads_previous(&best.policy)
        && front.has_warm_start
        && best.loss < MAX_LOSS_RATIO * validation.compute_loss(&best.policy);
    let test = sequences
        .select(&[Set::Test], usize::MAX)
        .with_warm_start(needs_warm_start);
    let measure = |model: Model| DistilledPolicy {
        accuracy: 1.0 - test.compute_loss(&model.policy),
        policy: model.policy,
    };
    Some(Recovery {
        front: front.models.into_iter().map(measure).collect(),
        chosen: front.chosen,
        warm_start_steps: test.warm_start_steps,
    })
}

impl Front {
    /// `policies` are in ascending order of size. Chooses the first whose loss is at most
    /// `tolerance_ratio` times the lowest, plus `tolerance`.
    fn from_policies(
        policies: impl IntoIterator<Item = Policy>,
        validation: &Sample<'_>,
        tolerance_ratio: f64,
        tolerance: f64,
    ) -> Option<Self> {
        let mut models: Vec<Model> = Vec::new();
        for policy in policies {
            let loss = validation.compute_loss(&policy);
            if loss < models.last().map_or(f64::INFINITY, |last| last.loss) {
                models.push(Model { policy, loss });
            }
        }
        let limit = tolerance_ratio * models.last()?.loss + tolerance;
        Some(Self {
            chosen: models.partition_point(|model| model.loss > limit),
            models,
            has_warm_start: false,
        })
    }

    fn get_loss(&self) -> f64 {
        self.models[self.chosen].loss
    }
}

/// The best tree of each size on all rows of `examples`, with rounded constants.
fn fit_trees(examples: &Examples, settings: &Settings) -> Vec<Tree> {
    let settings = Settings {
        max_splits: settings.max_splits.min(MAX_STATEFUL_SPLITS),
        ..settings.clone()
    };
    let rows = examples.list_rows();
    let problem = TrainingProblem::new(examples, rows.len(), &settings);
    let mut trees = search_structures(examples, &rows, &settings);
    for tree in &mut trees {
        problem.refine(tree, &rows, RefinementScope::FineTune);
        problem.simplify_tree(tree, &rows);
    }
    trees.dedup_by_key(|tree| tree.split_count());
    trees
}

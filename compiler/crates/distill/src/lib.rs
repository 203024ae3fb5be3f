//! From a policy to a log of its decisions, and from any such log, or a teacher, to a small tree.
//!
//! ```
//! use treeforge_distill::{Settings, distill};
//! use treeforge_trace::Trace;
//!
//! let rows = (0..300).map(|index| format!("{},{}\n", index % 30, if index % 30 < 20 { "heat" } else { "rest" }));
//! let log = format!("temperature,action\n{}", rows.collect::<String>());
//! let distilled = distill(&Trace::from_csv(log.as_bytes(), "log.csv".as_ref())?, &Settings::default())?;
//! assert_eq!(distilled.best().accuracy, 1.0);
//! assert!(distilled.best().policy.to_string().contains("if temperature < 19.5"));
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod actions;
mod closed_loop;
mod columns;
mod examples;
mod grow;
mod holdout;
pub mod imitation;
mod leaf;
mod leaks;
mod oblique;
mod race;
mod rare;
mod record;
mod refine;
mod report;
mod rounding;
mod screening;
mod selection;
mod split;
mod state;
mod steps;

use rayon::prelude::*;

pub use closed_loop::{ReturnChoice, choose_by_return};
pub use columns::find_matching_plant;
pub use record::{record_trace, record_trace_with_lets};
pub use report::LogReport;
pub use selection::OmittedColumn;

use columns::Mapping;
use examples::{Examples, TrainingProblem, take_sample};
use holdout::Holdout;
use refine::RefinementScope;
use treeforge_policy::{Error, Policy, Result, Tree};
use treeforge_rollout::PlantDescription;
use treeforge_trace::Trace;

/// The maximum of [`Settings::max_splits`].
const MAX_SPLITS: usize = 1023;
/// Tree structures are searched on this many rows; the chosen tree is then refined on all.
const SEARCH_ROWS: usize = 24_000;

/// The columns to imitate, and the limits on the tree.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The columns that the tree may read. By default every numeric one, except clocks, counters,
    /// identifiers, and what follows from a decision.
    pub inputs: Vec<String>,
    /// The columns to exclude from that default.
    pub excluded: Vec<String>,
    /// The columns of continuous outputs. By default each `action_NAME` if there is no `action`,
    /// and `action` itself if it holds numbers other than a few integers.
    pub outputs: Vec<String>,
    /// The plant whose inputs and controls the policy declares, so that it can run on it.
    pub plant: Option<PlantDescription>,
    /// The size of the largest tree on the front.
    pub max_splits: usize,
    /// The most terms in a condition, and in each output of a leaf.
    pub max_terms: Option<usize>,
    /// Whether a condition may weigh several inputs, where the gain exceeds the complexity penalty.
    pub oblique: bool,
    /// Whether the policy may have state, where that clearly raises the accuracy.
    pub allows_state: bool,
    /// Decides which runs are held out.
    pub seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            inputs: Vec::new(),
            excluded: Vec::new(),
            outputs: Vec::new(),
            plant: None,
            max_splits: 31,
            max_terms: None,
            oblique: true,
            allows_state: true,
            seed: 0,
        }
    }
}

/// A tree of the front.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DistilledPolicy {
    /// The tree, with its declarations.
    pub policy: Policy,
    /// On the test set: the fraction of decisions that it reproduces, or for continuous outputs the
    /// fraction of their variance that it explains (R²).
    pub accuracy: f64,
}

/// The outcome of [`distill`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Distillation {
    /// In ascending order of size; each has a lower validation loss than those before it.
    pub front: Vec<DistilledPolicy>,
    /// The index of the smallest tree that is nearly as good as the largest, and gives the rare
    /// actions that the inputs explain; or that of [`choose_by_return`].
    pub chosen: usize,
    /// The number of rows in the test set.
    pub held_out_rows: usize,
    /// Whether those are complete runs. A log of few runs is split into contiguous segments
    /// instead.
    pub held_out_by_run: bool,
    /// If the policies have state: the accuracy of the stateless tree that they replace.
    pub stateless_accuracy: Option<f64>,
    /// For this many steps of each run, the accuracy of a stateful policy was not measured, and it
    /// was given the logged outputs. It is 0 unless the log's initial state differs from a reset.
    pub warm_start_steps: usize,
    /// The parts of the log that were used, and those that were omitted.
    pub log: LogReport,
    /// For each tree of the front, the logged actions that it never gives.
    unreachable_actions: Vec<Vec<String>>,
}

impl Distillation {
    /// The chosen tree.
    pub fn best(&self) -> &DistilledPolicy {
        &self.front[self.chosen]
    }
}

/// Finds small trees that imitate the decisions of a `trace`. No result depends on the threads.
pub fn distill(trace: &Trace, settings: &Settings) -> Result<Distillation> {
    if settings.max_splits > MAX_SPLITS {
        return Err(Error::Invalid(format!(
            "a distilled tree may have at most {MAX_SPLITS} splits"
        )));
    }
    if settings.max_terms == Some(0) {
        return Err(Error::Invalid("the term limit must be at least 1".into()));
    }
    let mapping = Mapping::new(trace, settings)?;
    let is_discrete = !mapping.action_indices.is_empty();
    let holdout = Holdout::new(trace, &mapping.steps, is_discrete, settings.seed);
    // Stored in the shuffled order, so that every list of rows accesses memory in ascending order.
    let examples = mapping.build_examples(&holdout.order);
    let rows = examples.list_rows();
    let (seen_rows, test_rows) = rows.split_at(holdout.training_count + holdout.validation_count);
    let (training_rows, validation_rows) = seen_rows.split_at(holdout.training_count);
    let mut front: Vec<(Tree, f64)> = Vec::new();
    for tree in search_structures(&examples, take_sample(training_rows, SEARCH_ROWS), settings) {
        let loss = examples.compute_loss(&tree, validation_rows) / validation_rows.len() as f64;
        if front.last().is_none_or(|&(_, min_loss)| loss < min_loss) {
            front.push((tree, loss));
        }
    }
    let min_loss = front.last().map_or(0.0, |&(_, loss)| loss);
    let chosen = choose_tree_index(&front, validation_rows.len());
    let build_imitation = |tree: Tree| {
        let accuracy = examples.compute_accuracy(&tree, test_rows);
        let env = settings.plant.as_ref().map(|plant| plant.name.clone());
        let policy = Policy::new(env, mapping.interface.clone(), tree);
        policy
            .validate()
            .map_err(|cause| Error::content(trace.origin(), cause))?;
        Ok(DistilledPolicy { policy, accuracy })
    };
    let finalize_tree = |(index, (mut tree, _)): (usize, (Tree, f64))| {
        let rows = if index == chosen {
            seen_rows
        } else {
            take_sample(seen_rows, SEARCH_ROWS)
        };
        let problem = TrainingProblem::new(&examples, rows.len(), settings);
        problem.refine(&mut tree, rows, RefinementScope::FineTune);
        problem.simplify_tree(&mut tree, rows);
        build_imitation(tree)
    };
    let finished: Vec<DistilledPolicy> = front
        .into_par_iter()
        .enumerate()
        .with_max_len(1)
        .map(finalize_tree)
        .collect::<Result<_>>()?;
    // Refinement can shrink a tree to the size of an earlier one, which is then dominated.
    let count_splits = |imitation: &DistilledPolicy| imitation.policy.tree.split_count();
    let is_dominated = |index: usize| {
        finished[index + 1..]
            .iter()
            .any(|later| count_splits(later) <= count_splits(&finished[index]))
    };
    let kept: Vec<usize> = (0..finished.len())
        .filter(|&index| !is_dominated(index))
        .collect();
    let mut chosen = kept.partition_point(|&index| index < chosen);
    let mut front: Vec<DistilledPolicy> =
        kept.iter().map(|&index| finished[index].clone()).collect();
    let mut tree = front[chosen].policy.tree.clone();
    rare::add_rare_actions(&examples, &mut tree, seen_rows, settings.max_splits);
    if tree != front[chosen].policy.tree {
        front.retain(|imitation| count_splits(imitation) != tree.split_count());
        chosen = front.partition_point(|imitation| count_splits(imitation) < tree.split_count());
        front.insert(chosen, build_imitation(tree)?);
    }
    let compute_stateless_loss = || {
        // A limit on the tree must not be the reason for state.
        if settings.oblique
            && settings.max_terms.is_none()
            && settings.max_splits >= Settings::default().max_splits
        {
            return min_loss;
        }
        compute_reference_loss(
            &examples,
            take_sample(training_rows, SEARCH_ROWS),
            validation_rows,
        )
    };
    let (mut stateless_accuracy, mut warm_start_steps) = (None, 0);
    if settings.allows_state
        && state::may_gain(&mapping.interface, min_loss, validation_rows.len())
        && let Some(sequences) = state::Sequences::from_trace(trace, &holdout, &examples)
        && let Some(recovery) = state::recover(
            &sequences,
            &front[chosen].policy,
            settings,
            compute_stateless_loss,
        )
    {
        stateless_accuracy = Some(front[chosen].accuracy);
        (front, chosen, warm_start_steps) =
            (recovery.front, recovery.chosen, recovery.warm_start_steps);
    }
    let unreachable_actions = Vec::from_iter(front.iter().map(|distilled| {
        report::list_unreachable_actions(trace, &distilled.policy, &mapping.action_indices)
    }));
    Ok(Distillation {
        chosen,
        front,
        log: LogReport {
            unreachable_actions: unreachable_actions[chosen].clone(),
            ..mapping.report
        },
        unreachable_actions,
        held_out_rows: test_rows.len(),
        held_out_by_run: holdout.by_run,
        stateless_accuracy,
        warm_start_steps,
    })
}

/// The best tree of each size on `rows`, within the limits of `settings`.
fn search_structures(examples: &Examples, rows: &[u32], settings: &Settings) -> Vec<Tree> {
    TrainingProblem::new(examples, rows.len(), settings)
        .search_structures(rows, settings.max_splits)
}

/// The lowest mean loss on `validation_rows` of any tree within the default limits.
fn compute_reference_loss(
    examples: &Examples,
    training_rows: &[u32],
    validation_rows: &[u32],
) -> f64 {
    let trees = search_structures(examples, training_rows, &Settings::default());
    let losses = trees
        .iter()
        .map(|tree| examples.compute_loss(tree, validation_rows));
    losses.fold(f64::INFINITY, f64::min) / validation_rows.len() as f64
}

/// The index of the first tree whose loss exceeds the minimum by at most a tenth of it plus 0.2
/// points, capped at 1 point; or by at most the sampling error, if that is more.
fn choose_tree_index(front: &[(Tree, f64)], row_count: usize) -> usize {
    let min_loss = front.last().map_or(0.0, |&(_, loss)| loss);
    let tolerance = (0.002 + 0.1 * min_loss)
        .min(0.01)
        .max(0.5 * (min_loss / row_count as f64).sqrt());
    front.partition_point(|&(_, loss)| loss > min_loss + tolerance)
}

//! Searches trees on `let` lines for a controller that switches between actions or a few levels:
//! hysteresis, dwell times, rates and filtered inputs.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use treeforge_policy::{Addend, Leaf, LetForm, MAX_DWELL_STEPS, Policy, Sum, Tree};

use super::lines::{Lines, build_sum, remove_unused_lines};
use super::minimize::minimize_over_alpha;
use super::sequences::{Sample, Sequences, Set};
use super::{Front, MAX_LOSS_RATIO, Model, fit_trees};
use crate::examples::{Decisions, Examples, Matrix};
use crate::split::round_to_digits;
use crate::{Settings, rare};

/// An output with more distinct values than this is continuous.
const MAX_LEVELS: usize = 4;
const MIN_SWITCH_COUNT: usize = 8;
/// Trees are fitted on at most this many switches, and filters compared on fewer.
const MAX_SWITCH_COUNT: usize = 1500;
const FILTER_SWITCH_COUNT: usize = 250;
const MAX_SCANNED_ROWS: usize = 300_000;
/// The most lines of one kind that a tree is offered.
const MAX_OFFERED_LINES: usize = 6;
/// Only the first inputs are paired, differenced and filtered.
const MAX_DERIVED_INPUTS: usize = 16;
/// A tree with a loss below this is not improved further.
const LOSS_TOLERANCE: f64 = 5e-4;
/// Of two actions, `previous` names the one that is not among these.
const IDLE_NAMES: [&str; 10] = [
    "off", "idle", "rest", "wait", "stop", "closed", "shut", "false", "no", "action_0",
];

/// The lines that a tree is offered, beside differences of inputs and the previous action.
#[derive(Clone, Copy, Default)]
struct Features {
    has_dwell: bool,
    has_rates: bool,
    /// An input, and the `alpha` of its filter.
    filter: Option<(usize, f32)>,
    is_oblique: bool,
}

struct Search<'a> {
    template: &'a Policy,
    settings: &'a Settings,
    training: Sample<'a>,
    /// The values of the one output; empty for actions.
    levels: Vec<f32>,
    /// The rows whose decision differs from the previous one, and the others; both shuffled.
    switches: Vec<usize>,
    other_rows: Vec<usize>,
    /// The inputs whose difference is offered.
    pairs: Vec<[usize; 2]>,
}

/// `None` for continuous outputs, and for a log with hardly any switch or no continuity in time.
pub(super) fn search(
    sequences: &Sequences,
    template: &Policy,
    settings: &Settings,
    validation: &Sample<'_>,
) -> Option<Front> {
    let search = Search::new(sequences, template, settings)?;
    let mut best = search.fit_front(Features::default(), validation)?;
    let try_features = |best: &mut Front, features: Features, max_ratio: f64| {
        if best.get_loss() > LOSS_TOLERANCE
            && let Some(front) = search.fit_front(features, validation)
            && front.get_loss() <= max_ratio * best.get_loss()
        {
            *best = front;
        }
    };
    let with_dwell = Features {
        has_dwell: true,
        ..Features::default()
    };
    let oblique = Features {
        is_oblique: settings.oblique,
        ..with_dwell
    };
    try_features(&mut best, with_dwell, 0.7);
    if settings.oblique {
        try_features(&mut best, oblique, MAX_LOSS_RATIO);
    }
    if best.get_loss() > LOSS_TOLERANCE
        && let filter @ Some(_) = search.find_filter(&best.models[best.chosen].policy)
    {
        try_features(
            &mut best,
            Features {
                filter,
                ..Features::default()
            },
            MAX_LOSS_RATIO,
        );
        try_features(
            &mut best,
            Features {
                filter,
                ..with_dwell
            },
            MAX_LOSS_RATIO,
        );
    }
    // In closed loop a rate reveals the logged previous action, so it must gain more.
    try_features(
        &mut best,
        Features {
            has_rates: true,
            ..oblique
        },
        0.5 * MAX_LOSS_RATIO,
    );
    Some(best)
}

impl<'a> Search<'a> {
    fn new(sequences: &'a Sequences, template: &'a Policy, settings: &'a Settings) -> Option<Self> {
        let training = sequences.select(&[Set::Training], MAX_SCANNED_ROWS);
        let mut levels = Vec::new();
        if !sequences.output_scales.is_empty() {
            for action in training.iter_rows(0).map(|row| training.get_action(row)) {
                if !levels.contains(&action[0]) {
                    levels.push(action[0]);
                }
                if levels.len() > MAX_LEVELS || action.len() > 1 {
                    return None;
                }
            }
        }
        let is_switch = |&row: &usize| training.get_action(row) != training.get_action(row - 1);
        let (mut switches, mut other_rows): (Vec<usize>, Vec<usize>) =
            training.iter_rows(1).partition(is_switch);
        other_rows.extend(
            (training.runs.iter().map(|run| run.start)).filter(|&row| training.contains(row)),
        );
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(settings.seed);
        switches.shuffle(&mut rng);
        other_rows.shuffle(&mut rng);
        (switches.len() >= MIN_SWITCH_COUNT && has_continuity(&training)).then(|| Self {
            pairs: find_pairs(&training, &other_rows[..other_rows.len().min(2000)]),
            template,
            settings,
            training,
            levels,
            switches,
            other_rows,
        })
    }

    fn build_lines(&self, features: Features) -> Lines<'a> {
        let interface = &self.template.interface;
        let mut lines = Lines::new(self.template);
        let mut signals: Vec<usize> = (0..interface.inputs.len()).collect();
        if let Some((input, alpha)) = features.filter {
            signals[input] = lines.add_filter(input, alpha);
        }
        for &[minuend, subtrahend] in &self.pairs {
            lines.add_plain(
                "error",
                build_sum([(1.0, signals[minuend]), (-1.0, signals[subtrahend])]),
            );
        }
        let names = interface.controls.names();
        let controls = match names[..] {
            [_, second] => {
                let index = usize::from(!IDLE_NAMES.contains(&&*second.to_lowercase()));
                index..index + 1
            }
            _ => 0..names.len().min(MAX_OFFERED_LINES),
        };
        for control in controls {
            lines.add_previous(control);
        }
        if features.has_dwell && self.levels.is_empty() {
            lines.add(
                "dwell",
                LetForm::DwellSteps {
                    max_steps: MAX_DWELL_STEPS,
                },
            );
        }
        let rate_count = usize::from(features.has_rates) * MAX_DERIVED_INPUTS;
        for (index, input) in interface.inputs.iter().enumerate().take(rate_count) {
            lines.add(
                &format!("{}_rate", input.name),
                LetForm::Diff {
                    sum: build_sum([(1.0, index)]),
                },
            );
        }
        lines
    }

    /// Most rows only repeat the previous decision, so switches are oversampled: each comes with
    /// the row before it, which is the nearest counterexample, and with three other rows.
    fn build_examples(&self, lines: &Lines<'_>, max_switch_count: usize) -> Examples {
        let switches = &self.switches[..self.switches.len().min(max_switch_count)];
        let other_rows = self
            .other_rows
            .iter()
            .take(3 * switches.len().max(FILTER_SWITCH_COUNT));
        let mut rows: Vec<usize> = (switches.iter().flat_map(|&row| [row - 1, row]))
            .chain(other_rows.copied())
            .filter(|&row| self.training.contains(row))
            .collect();
        rows.sort_unstable();
        rows.dedup();
        rows.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(self.settings.seed));
        let get_class = |&row: &usize| {
            let value = self.training.get_action(row)[0];
            (self.levels.iter().position(|&level| level == value))
                .map_or(value as u32, |index| index as u32)
        };
        let class_count = self
            .levels
            .len()
            .max(self.template.interface.controls.names().len());
        Examples {
            inputs: Matrix::from_all_rows(
                &self
                    .training
                    .replay(&lines.build_policy(Tree::action(0)), &rows),
            ),
            decisions: Decisions::Actions(rows.iter().map(get_class).collect(), class_count),
        }
    }

    fn fit_front(&self, features: Features, validation: &Sample<'_>) -> Option<Front> {
        let lines = self.build_lines(features);
        let examples = self.build_examples(&lines, MAX_SWITCH_COUNT);
        let settings = Settings {
            oblique: features.is_oblique,
            ..self.settings.clone()
        };
        let trees = fit_trees(&examples, &settings);
        let build_policy = |mut tree: Tree| {
            self.replace_classes(&mut tree);
            let mut policy = remove_unused_lines(&lines.build_policy(tree));
            shorten_dwell_limit(&mut policy);
            policy
        };
        let mut front = Front::from_policies(
            trees.iter().cloned().map(build_policy),
            validation,
            1.25,
            LOSS_TOLERANCE,
        )?;
        let split_count = front.models[front.chosen].policy.tree.split_count();
        let mut tree = trees
            .into_iter()
            .find(|tree| tree.split_count() == split_count)?;
        rare::add_rare_actions(
            &examples,
            &mut tree,
            &examples.list_rows(),
            settings.max_splits,
        );
        if tree.split_count() > split_count {
            let policy = build_policy(tree);
            let loss = validation.compute_loss(&policy);
            if loss <= front.get_loss() {
                front.models.truncate(front.chosen + 1);
                front.models.push(Model { policy, loss });
                front.chosen += 1;
            }
        }
        Some(front)
    }

    /// Turns each leaf's index into `levels` into that level.
    fn replace_classes(&self, tree: &mut Tree) {
        match tree {
            Tree::Split(split) => {
                self.replace_classes(&mut split.then_branch);
                self.replace_classes(&mut split.else_branch);
            }
            Tree::Leaf(leaf) => {
                if let Some(&level) = self.levels.get(leaf.action_index()) {
                    *leaf = Leaf::Outputs(vec![Sum(vec![Addend::Constant(level)])]);
                }
            }
        }
    }

    /// The filter that helps most, if one clearly does, among the inputs that `policy` reads most.
    fn find_filter(&self, policy: &Policy) -> Option<(usize, f32)> {
        let mut use_counts = vec![0; policy.interface.inputs.len() + policy.lets.len()];
        policy
            .to_law()
            .visit_terms(&mut |term| use_counts[term.input] += 1);
        let mut inputs = Vec::from_iter(
            (0..policy.interface.inputs.len()).filter(|&input| use_counts[input] > 0),
        );
        inputs.sort_by_key(|&input| std::cmp::Reverse(use_counts[input]));
        let settings = Settings {
            oblique: false,
            max_splits: 5,
            ..Settings::default()
        };
        let compute_loss = |filter: Option<(usize, f32)>| {
            let lines = self.build_lines(Features {
                filter,
                has_dwell: true,
                ..Features::default()
            });
            let examples = self.build_examples(&lines, FILTER_SWITCH_COUNT);
            let rows = examples.list_rows();
            let trees = crate::search_structures(&examples, &rows, &settings);
            (trees.iter().map(|tree| examples.compute_loss(tree, &rows)))
                .fold(f64::INFINITY, f64::min)
        };
        let filters = (inputs.into_iter().take(3))
            .flat_map(|input| [0.6, 0.25, 0.08].map(|alpha| (input, alpha)));
        let (loss, (input, _)) = filters
            .map(|filter| (compute_loss(Some(filter)), filter))
            .min_by(|a, b| a.0.total_cmp(&b.0))?;
        (loss < 0.8 * compute_loss(None)).then(|| {
            let alpha = minimize_over_alpha(9, |alpha| {
                compute_loss(Some((input, round_to_digits(alpha as f32, 2))))
            });
            (input, round_to_digits(alpha as f32, 2))
        })
    }
}

/// Whether some input or the decision is nearer to its previous value than independent rows are.
fn has_continuity(sample: &Sample<'_>) -> bool {
    let sequences = sample.sequences;
    let rows: Vec<usize> = sample.iter_rows(1).take(2000).collect();
    let get_value = |row, column| {
        sequences
            .get_inputs(row)
            .get(column)
            .map_or(sample.get_action(row)[0], |&value| value)
    };
    (0..=sequences.input_count).any(|column| {
        let compute_distance = |a, b| (get_value(a, column) - get_value(b, column)).abs();
        let consecutive: f32 = rows.iter().map(|&row| compute_distance(row, row - 1)).sum();
        let distant: f32 = (rows.iter().zip(rows.iter().rev()))
            .map(|(&a, &b)| compute_distance(a, b))
            .sum();
        consecutive < 0.8 * distant
    })
}

/// The pairs of inputs whose difference is small beside their values, as that of a set point and its
/// measurement is. The one that changes less often comes first.
fn find_pairs(sample: &Sample<'_>, rows: &[usize]) -> Vec<[usize; 2]> {
    let sequences = sample.sequences;
    let input_count = sequences.input_count.min(MAX_DERIVED_INPUTS);
    let count_changes = |input: usize| {
        let rows = sample.iter_rows(1).take(2000);
        rows.filter(|&row| sequences.get_inputs(row)[input] != sequences.get_inputs(row - 1)[input])
            .count()
    };
    let mut inputs: Vec<usize> = (0..input_count).collect();
    inputs.sort_by_cached_key(|&input| count_changes(input));
    let mut pairs = Vec::new();
    for (index, &first) in inputs.iter().enumerate() {
        for &second in &inputs[index + 1..] {
            let differences = (rows.iter().map(|&row| sequences.get_inputs(row)))
                .map(|inputs| f64::from(inputs[first] - inputs[second]).abs());
            let scale = sequences.input_scales[first].max(sequences.input_scales[second]);
            pairs.push((
                differences.sum::<f64>() / (rows.len() as f64 * scale),
                [first, second],
            ));
        }
    }
    pairs.retain(|&(relative_difference, _)| relative_difference < 1.5);
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    pairs
        .into_iter()
        .take(MAX_OFFERED_LINES / 2)
        .map(|(_, pair)| pair)
        .collect()
}

/// Lowers the limit of `dwell_steps` to the first count beyond its thresholds, which changes no
/// decision, unless a weighted sum reads it.
fn shorten_dwell_limit(policy: &mut Policy) {
    for (input, line) in (policy.interface.inputs.len()..).zip(&mut policy.lets) {
        let conditions = || {
            (policy.tree.conditions())
                .filter(|condition| condition.terms.iter().any(|term| term.input == input))
        };
        if let LetForm::DwellSteps { max_steps } = &mut line.form
            && conditions().all(|condition| condition.axis_aligned_input().is_some())
        {
            let limits = conditions().map(|condition| condition.threshold.floor() + 1.0);
            *max_steps = limits.fold(1.0, f32::max).min(MAX_DWELL_STEPS);
        }
    }
}

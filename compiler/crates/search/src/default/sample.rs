//! The inputs that a controller really meets, which give each of its constants a scale.

use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use treeforge_policy::{Controller, Interface, Let, LetForm, Sum, Term, Tree};
use treeforge_rollout::{Episode, InputStatistics};

use super::edit::{AffineExpression, Site};
use super::rng::Rng;

const MAX_ROWS: usize = 400;

/// A node that fewer rows reach takes the statistics of the complete sample.
const MIN_NODE_ROWS: usize = 6;

/// Each input's mean and standard deviation. No deviation is zero.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputScales {
    pub means: Vec<f32>,
    pub deviations: Vec<f32>,
}

impl InputScales {
    /// An input that is constant in `rows` may vary elsewhere, so each deviation has a `minimum`.
    fn new(rows: &[&[f32]], minimum: impl Iterator<Item = f32>) -> Self {
        let minimum: Vec<f32> = minimum.collect();
        let (mut sums, count) = (vec![[0.0; 2]; minimum.len()], rows.len().max(1) as f64);
        // About the first row, so that a small spread far from zero survives rounding.
        let origin = rows
            .first()
            .map_or_else(|| vec![0.0; minimum.len()], |row| row.to_vec());
        for row in rows {
            for ((sums, &value), &origin) in sums.iter_mut().zip(*row).zip(&origin) {
                let offset = f64::from(value) - f64::from(origin);
                *sums = [sums[0] + offset, sums[1] + offset * offset];
            }
        }
        let summarize = |(([sum, squares], origin), minimum): (([f64; 2], f32), f32)| {
            let (mean, mean_square) = (sum / count, squares / count);
            let deviation = (mean_square - mean * mean).max(0.0).sqrt() as f32;
            ((f64::from(origin) + mean) as f32, deviation.max(minimum))
        };
        let (means, deviations) = sums
            .into_iter()
            .zip(origin)
            .zip(minimum)
            .map(summarize)
            .unzip();
        Self { means, deviations }
    }

    /// Raises the deviation of each of the `lets` to a fraction of what its form suggests.
    pub fn bound_line_deviations(&mut self, lets: &[Let], interface: &Interface) {
        for (input, Let { form, .. }) in (interface.inputs.len()..).zip(lets) {
            let terms = form.sum().into_iter().flat_map(Sum::terms);
            let argument = terms.map(|term| self.term_deviation(term)).reduce(f32::max);
            let minimum = match (form, form.declared_range()) {
                (&LetForm::Previous { control }, _) => (interface.controls.outputs().get(control))
                    .map_or(0.2, |output| {
                        0.1 * output.range.to_search_range().half_width()
                    }),
                (LetForm::Plain { .. }, Some(range)) => {
                    (0.3 * range.half_width()).min(0.1 * argument.unwrap_or(0.0))
                }
                (_, Some(range)) => 0.02 * range.half_width(),
                (LetForm::Diff { .. }, _) => 0.001 * argument.unwrap_or(0.0),
                _ => 0.03 * argument.unwrap_or(0.0),
            };
            let deviation = self.deviations[input].max(minimum);
            self.deviations[input] = if deviation.is_normal() {
                deviation
            } else {
                1.0
            };
        }
    }

    /// The standard deviation of `term`.
    pub fn term_deviation(&self, term: Term) -> f32 {
        (term.weight * self.deviations[term.input]).abs()
    }

    /// The standard deviation of `expression`, were the inputs uncorrelated.
    pub fn expression_deviation(&self, expression: &AffineExpression) -> f32 {
        let deviations = expression
            .terms
            .iter()
            .map(|&term| f64::from(self.term_deviation(term)));
        deviations
            .map(|deviation| deviation * deviation)
            .sum::<f64>()
            .sqrt() as f32
    }
}

/// The size of a change that matters, in an expression with this standard `deviation`. An output
/// that uses little of its range gets small changes, since larger ones may trip the plant.
pub fn compute_unit(site: Site, deviation: f32, interface: &Interface) -> f32 {
    const MIN_FRACTION: f32 = 0.03;
    match site.output {
        None => deviation.max(f32::MIN_POSITIVE),
        Some(output) => {
            let half_width = interface.controls.outputs()[output]
                .range
                .to_search_range()
                .half_width();
            let unit = if deviation > 0.0 {
                deviation.clamp(MIN_FRACTION * half_width, half_width)
            } else {
                half_width
            };
            unit.max(0.5 * deviation).max(f32::MIN_POSITIVE)
        }
    }
}

/// The first steps of an episode, one row a step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trajectory {
    pub inputs: Vec<f32>,
    pub actions: Vec<f32>,
    pub rewards: Vec<f32>,
}

impl Trajectory {
    /// What the tree of `controller` would have read at each step.
    pub fn replay(&self, controller: &Controller<'_>) -> Vec<f32> {
        let (mut state, mut values, step_count) =
            (controller.reset(), Vec::new(), self.rewards.len());
        let inputs = self.inputs.chunks_exact(self.inputs.len() / step_count);
        for (inputs, action) in
            inputs.zip(self.actions.chunks_exact(self.actions.len() / step_count))
        {
            controller.replay(&mut state, inputs, action);
            values.extend_from_slice(state.get_tree_inputs(inputs));
        }
        values
    }
}

/// Random rows of what a tree reads: the inputs, then the `let` lines.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    values: Vec<f32>,
    pub scales: InputScales,
    node_floor: f32,
    /// Some of the episodes behind the rows, from which other lines can be computed.
    pub trajectories: Vec<Trajectory>,
}

/// The part of a sample that reaches one node.
pub struct NodeSample<'a> {
    pub rows: Vec<&'a [f32]>,
    pub scales: InputScales,
}

impl Sample {
    /// Some of the finite `rows`. No deviation is less than its `minimum`.
    pub fn new(
        rows: &[&[f32]],
        minimum: impl Iterator<Item = f32>,
        node_floor: f32,
        rng: &mut Rng,
    ) -> Self {
        let is_finite = |row: &&[f32]| row.iter().all(|value| value.is_finite());
        let rows: Vec<&[f32]> = rows
            .sample(rng, MAX_ROWS)
            .copied()
            .filter(is_finite)
            .collect();
        Self {
            scales: InputScales::new(&rows, minimum),
            values: rows.concat(),
            node_floor,
            trajectories: Vec::new(),
        }
    }

    /// Keeps the starts of the `episodes`, as far as they fit in a bounded size.
    pub fn with_trajectories(mut self, episodes: &[Episode]) -> Self {
        const MAX_VALUES: usize = 12_000;
        const MIN_STEPS: usize = 600;
        let mut value_count = 0;
        for episode in episodes {
            let step_count = episode.rewards.len();
            let [inputs, actions] =
                [&episode.inputs, &episode.actions].map(|all| all.len() / step_count);
            let kept_count = step_count.min((MAX_VALUES / 2 / (inputs + actions)).max(MIN_STEPS));
            self.trajectories.push(Trajectory {
                inputs: episode.inputs[..kept_count * inputs].to_vec(),
                actions: episode.actions[..kept_count * actions].to_vec(),
                rewards: episode.rewards[..kept_count]
                    .iter()
                    .map(|&reward| reward as f32)
                    .collect(),
            });
            value_count += kept_count * (inputs + actions + 1);
            if value_count >= MAX_VALUES && self.trajectories.len() > 1 {
                break;
            }
        }
        self
    }

    /// The mean steps of its trajectories.
    pub fn mean_length(&self) -> f64 {
        let lengths = self.trajectories.iter().map(|own| own.rewards.len());
        lengths.sum::<usize>() as f64 / self.trajectories.len().max(1) as f64
    }

    fn rows(&self) -> std::slice::ChunksExact<'_, f32> {
        self.values.chunks_exact(self.scales.means.len())
    }

    /// The mean magnitude of `sum`, or 1 if that is zero or extreme.
    pub fn compute_magnitude(&self, sum: &Sum) -> f32 {
        let total: f32 = self.rows().map(|row| sum.evaluate(row).abs()).sum();
        let mean = Some(total / self.rows().len() as f32);
        mean.filter(|mean| (1e-25..1e25).contains(mean))
            .unwrap_or(1.0)
    }

    /// The first sample of a plant. An input that never varied takes its scale from its range.
    pub fn from_survey(
        rows: &[&[f32]],
        interface: &Interface,
        node_floor: f32,
        rng: &mut Rng,
    ) -> Self {
        let mut sample = Self::new(rows, interface.inputs.iter().map(|_| 0.0), node_floor, rng);
        for (deviation, input) in sample.scales.deviations.iter_mut().zip(&interface.inputs) {
            let declared = input
                .range
                .map_or(1.0, |range| 0.5 * range.to_search_range().half_width());
            *deviation = [*deviation, declared]
                .into_iter()
                .find(|value| value.is_normal())
                .unwrap_or(1.0);
        }
        sample
    }

    /// The greatest or else the least value of `input`.
    pub fn find_extreme(&self, input: usize, is_greatest: bool) -> f32 {
        let values = self.rows().map(|row| row[input]);
        values
            .reduce(if is_greatest { f32::max } else { f32::min })
            .unwrap_or(0.0)
    }

    /// The greatest magnitude of `sum`, and at most `1e25`.
    pub fn compute_peak(&self, sum: &Sum) -> f32 {
        let magnitudes = self.rows().map(|row| sum.evaluate(row).abs());
        magnitudes.fold(0.0, f32::max).min(1e25)
    }

    /// The standard deviation of one input less another, unless they are always equal.
    pub fn difference_deviation(&self, input: usize, other: usize) -> Option<f32> {
        let differences = self.rows().take(48).map(|row| row[input] - row[other]);
        Some(InputStatistics::from_values(differences).standard_deviation)
            .filter(|deviation| deviation.is_normal())
    }

    /// The rows that reach each of [`Tree::nodes`].
    pub fn route<'a>(&'a self, tree: &Tree) -> impl Iterator<Item = Vec<&'a [f32]>> {
        self.route_first(MAX_ROWS, tree)
    }

    /// The same, for the first `row_count` rows, which are a random subset.
    pub fn route_first<'a>(
        &'a self,
        row_count: usize,
        tree: &Tree,
    ) -> impl Iterator<Item = Vec<&'a [f32]>> {
        let mut pending = vec![Vec::from_iter(self.rows().take(row_count))];
        tree.nodes().map(move |node| {
            let rows = pending.pop().expect("each node but the root is a branch");
            if let Tree::Split(split) = node {
                let (then_rows, else_rows) =
                    rows.iter().partition(|row| split.condition.holds(row));
                pending.extend([else_rows, then_rows]);
            }
            rows
        })
    }

    /// The same, with their statistics.
    pub fn partition<'a>(&'a self, tree: &Tree) -> Vec<NodeSample<'a>> {
        let summarize = |rows: Vec<&'a [f32]>| NodeSample {
            scales: if rows.len() < MIN_NODE_ROWS {
                self.scales.clone()
            } else {
                InputScales::new(
                    &rows,
                    self.scales
                        .deviations
                        .iter()
                        .map(|all| self.node_floor * all),
                )
            },
            rows,
        };
        self.route(tree).map(summarize).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::create_sample;

    #[test]
    fn each_node_gets_the_scales_of_the_rows_that_reach_it() {
        let policy: treeforge_policy::Policy =
            "inputs x, fixed in [0, 8] actions a, b if x < 10 { a } else { b }"
                .parse()
                .unwrap();
        let rows = (0..100)
            .map(|x| vec![x as f32, 3.0])
            .chain([vec![f32::NAN, 0.0]]);
        let sample = create_sample(rows, &policy.interface);
        assert_eq!(sample.scales.deviations[1], 2.0);
        let nodes = sample.partition(&policy.tree);
        let summary = nodes
            .iter()
            .map(|node| (node.rows.len(), node.scales.means[0]));
        assert_eq!(
            Vec::from_iter(summary),
            [(100, 49.5), (10, 4.5), (90, 54.5)]
        );
    }
}

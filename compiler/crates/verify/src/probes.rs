//! The rows of inputs on which an artifact is most likely to be wrong.
//!
//! Rows are propagated down the tree, and adjusted until they reach each branch. On the return,
//! rows from each subtree are moved onto its root's boundary, where a changed constant is
//! detectable.

mod guards;
mod sequences;

use std::collections::HashSet;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use treeforge_emit as emit;
use treeforge_policy::blob::Scales;
use treeforge_policy::{
    Comparison, Condition, Controller, Error, Leaf, Policy, Range, Result, Split, Sum, Term, Tree,
};

use self::sequences::SequenceGenerator;
use crate::VerificationReport;
use crate::step::Step;

/// The maximum number of rows taken from episodes.
const MAX_SAMPLES: usize = 4096;
/// The approximate limit on the numbers in all rows together; a large tree gets fewer rows per
/// node.
const MAX_VALUES: usize = 1 << 20;
/// The maximum number of rows propagated to a node.
const MAX_ROWS_PER_NODE: usize = 32;

/// Both zeros and infinities, the floats of minimum and maximum magnitude, and the first and last
/// NaN of each sign.
const SPECIAL_BITS: [u32; 14] = [
    0x7fc0_0000,
    0xffc0_0000,
    0x0000_0000,
    0x8000_0000,
    0x7f80_0000,
    0xff80_0000,
    0x0000_0001,
    0x8000_0001,
    0x7f7f_ffff,
    0xff7f_ffff,
    0x7f80_0001,
    0xff80_0001,
    0x7fff_ffff,
    0xffff_ffff,
];

pub(super) struct Probes {
    /// The encoded [`Step`]s.
    values: Vec<f32>,
    row_length: usize,
    input_count: usize,
    /// How many of the first rows are typical: from episodes, or else drawn from the ranges.
    pub(super) typical_count: usize,
}

impl Probes {
    /// With `fixed`, the boundaries of the fixed-point policy are probed too.
    pub(super) fn new(policy: &Policy, samples: &[f32], fixed: bool) -> Result<Self> {
        let width = policy.interface.inputs.len();
        if !samples.len().is_multiple_of(width) {
            let cause = format!("the samples are not complete rows of {width} inputs");
            return Err(Error::Invalid(cause));
        }
        let mut generator = ProbeGenerator::new(policy);
        // Only consecutive rows give a stateful policy its typical states.
        let stride = (samples.len() / width).div_ceil(MAX_SAMPLES).max(1);
        let stride = if policy.is_stateful() { 1 } else { stride };
        let mut typical: Vec<Row> = samples
            .chunks(width)
            .step_by(stride)
            .take(MAX_SAMPLES)
            .map(Row::from)
            .collect();
        if typical.is_empty() {
            typical = Self::sample_rows(policy, 1024).collect();
        }
        for (index, inputs) in typical.iter().enumerate() {
            let step = Step {
                inputs,
                resets: index == 0,
                overriding_action: None,
            };
            step.encode(policy, &mut generator.values);
        }
        generator.probe_policy(policy, &typical);
        if fixed {
            let scales = Scales::from_policy(policy)?.inputs;
            generator.steps = scales.iter().map(|scale| scale.step).collect();
            generator.probe_policy(&emit::convert_to_fixed_point(policy)?, &typical);
        }
        Ok(Self {
            values: generator.values,
            row_length: Step::count_values(policy),
            input_count: width,
            typical_count: typical.len(),
        })
    }

    /// `count` rows sampled uniformly from the declared ranges, or from around the thresholds.
    pub(super) fn sample_rows(policy: &Policy, count: usize) -> impl Iterator<Item = Row> {
        let mut generator = ProbeGenerator::new(policy);
        (0..count).map(move |_| generator.sample_row())
    }

    pub(super) fn steps(&self) -> impl ExactSizeIterator<Item = Step<'_>> {
        (self.values.chunks_exact(self.row_length)).map(|row| Step::decode(row, self.input_count))
    }

    /// A report of the leaves and the limits of lines that the steps reach.
    pub(super) fn measure_coverage(&self, policy: &Policy) -> VerificationReport {
        let controller = policy.controller();
        let (mut state, mut leaves) = (controller.reset(), HashSet::new());
        // The lines of a fixed-point blob are only approximated, so none would equal its limit.
        let lines = (policy.lets.iter().enumerate()).filter(|_| !policy.is_fixed_point());
        let ranges = lines.filter_map(|(index, line)| Some((index, line.form.declared_range()?)));
        let mut limits: Vec<_> = ranges
            .flat_map(|(index, range)| [(index, range.low), (index, range.high)])
            .collect();
        let limit_count = limits.len();
        for step in self.steps() {
            if !policy.lets.is_empty() {
                step.prepare_state(&controller, &mut state);
                controller.step(&mut state, step.inputs);
                limits.retain(|&(index, limit)| state.let_values()[index] != limit);
            }
            let leaf = policy.tree.find_leaf(state.get_tree_inputs(step.inputs));
            leaves.insert(std::ptr::from_ref(leaf));
        }
        VerificationReport {
            leaves_reached: leaves.len() as u64,
            limits: limit_count as u64,
            limits_reached: (limit_count - limits.len()) as u64,
            ..VerificationReport::default()
        }
    }
}

type Row = Vec<f32>;
/// The conditions above a node, each with the outcome that leads to it.
type Path<'a> = Vec<(&'a Condition, bool)>;

struct ProbeGenerator {
    rng: Xoshiro256PlusPlus,
    /// The range from which each input is sampled.
    sampling_ranges: Vec<Range>,
    /// For fixed point, the step of each input.
    steps: Vec<f32>,
    /// The number of rows propagated to each node.
    rows_per_node: usize,
    specials: std::iter::Cycle<std::array::IntoIter<u32, 14>>,
    values: Vec<f32>,
}

impl ProbeGenerator {
    fn new(policy: &Policy) -> Self {
        let inputs = &policy.interface.inputs;
        let mut magnitudes = vec![0.0_f32; inputs.len()];
        for condition in policy.tree.conditions() {
            if let Some(input) = condition.axis_aligned_input()
                && input < inputs.len()
            {
                magnitudes[input] =
                    magnitudes[input].max(2.0 * condition.threshold.abs().min(1e28));
            }
        }
        let span = |(input, magnitude): (&treeforge_policy::Input, f32)| {
            let high = if magnitude > 0.0 { magnitude } else { 1.0 };
            input
                .range
                .map_or(Range { low: -high, high }, Range::to_search_range)
        };
        // Each propagated row produces about eight rows per node and output.
        let rows =
            8 * (2 * policy.tree.conditions().count() + 1) * policy.interface.controls.width();
        let values_per_row = rows * inputs.len().max(4);
        Self {
            rng: Xoshiro256PlusPlus::seed_from_u64(0),
            sampling_ranges: inputs.iter().zip(magnitudes).map(span).collect(),
            steps: Vec::new(),
            rows_per_node: (MAX_VALUES / values_per_row).clamp(1, MAX_ROWS_PER_NODE),
            specials: SPECIAL_BITS.into_iter().cycle(),
            values: Vec::new(),
        }
    }

    fn sample_row(&mut self) -> Row {
        let Self {
            sampling_ranges,
            rng,
            ..
        } = self;
        sampling_ranges
            .iter()
            .map(|span| span.interpolate(rng.random()))
            .collect()
    }

    fn probe_policy(&mut self, policy: &Policy, typical: &[Row]) {
        if !policy.lets.is_empty() || policy.is_stateful() {
            return SequenceGenerator::probe_policy(self, policy, typical);
        }
        let mut rows: Vec<Row> = typical
            .sample(&mut self.rng, self.rows_per_node / 2)
            .cloned()
            .collect();
        rows.retain(|row| row.iter().all(|input| input.is_finite()));
        rows.resize_with(self.rows_per_node, || self.sample_row());
        // An input that no condition reads must still be rejected by the checked entry.
        for input in 0..self.sampling_ranges.len() {
            self.add_modified_row(&rows[0], input, f32::NAN);
            self.add_modified_row(&rows[0], input, f32::NEG_INFINITY);
        }
        self.probe_subtree(policy, &policy.tree, &mut Vec::new(), rows);
    }

    /// Probes `tree`, which `rows` reach along `path`. Returns some rows that reach its leaves.
    fn probe_subtree<'a>(
        &mut self,
        policy: &Policy,
        tree: &'a Tree,
        path: &mut Path<'a>,
        rows: Vec<Row>,
    ) -> Vec<Row> {
        let split = match tree {
            Tree::Split(split) => split,
            Tree::Leaf(leaf) => {
                self.probe_leaf(policy, leaf, &rows);
                return rows;
            }
        };
        let mut witnesses = Vec::new();
        for (branch, outcome) in [(&split.then_branch, true), (&split.else_branch, false)] {
            path.push((&split.condition, outcome));
            let path_rows = self.find_path_rows(&rows, path);
            if !path_rows.is_empty() {
                witnesses.extend(self.probe_subtree(policy, branch, path, path_rows));
            }
            path.pop();
        }
        witnesses.shuffle(&mut self.rng);
        witnesses.truncate(4 * MAX_ROWS_PER_NODE);
        self.probe_boundary(policy, split, path, &witnesses);
        for row in rows.iter().cycle().take(self.rows_per_node.max(2) * 2) {
            self.add_special_value(row, &split.condition.terms);
        }
        witnesses
    }

    /// Rows near `rows` that follow `path`; none if no attempt succeeds.
    fn find_path_rows(&mut self, rows: &[Row], path: &Path<'_>) -> Vec<Row> {
        const MIN_ATTEMPTS: usize = 6;
        let mut path_rows = Vec::new();
        for (attempt, row) in rows.iter().cycle().enumerate() {
            if path_rows.len() == self.rows_per_node || attempt == self.rows_per_node + MIN_ATTEMPTS
            {
                break;
            }
            path_rows.extend(self.project_onto_path(row.clone(), path, attempt));
        }
        // A branch that is one float wide is reached only from its boundary.
        if let (true, Some((condition, _))) = (path_rows.is_empty(), path.last()) {
            for row in rows {
                let pair = self
                    .bisect_boundary(row, condition)
                    .into_iter()
                    .flat_map(|(_, pair)| pair);
                path_rows.extend(pair.filter(|row| follows_path(row, path)));
            }
        }
        path_rows
    }

    /// Moves `row` across each condition of `path` that it violates, until it violates none.
    fn project_onto_path(&mut self, mut row: Row, path: &Path<'_>, attempt: usize) -> Option<Row> {
        let iteration_count = if attempt == 0 { 400 } else { 40 };
        for _ in 0..iteration_count {
            let failed = path
                .iter()
                .rfind(|(condition, outcome)| condition.holds(&row) != *outcome);
            let Some((condition, _)) = failed else {
                return row.iter().all(|input| input.is_finite()).then_some(row);
            };
            // Move along the normal, with each input scaled by its range. Overshoot the boundary by
            // less than the previous distance to it, so that the moves shrink.
            let scale_weight = |term: &Term| {
                let span = self.sampling_ranges[term.input];
                let width = (f64::from(span.high) - f64::from(span.low)).max(1e-30);
                f64::from(term.weight) * width * width
            };
            let slope: f64 = (condition
                .terms
                .iter()
                .map(|term| f64::from(term.weight) * scale_weight(term)))
            .sum();
            let gap = f64::from(condition.threshold) - f64::from(condition.compute_sum(&row));
            let stride = gap / slope * self.rng.random_range(1.0..2.0);
            for term in &condition.terms {
                row[term.input] += (stride * scale_weight(term)) as f32;
            }
        }
        None
    }

    /// One input of the condition, and `row` with that input at two adjacent floats that give
    /// different outcomes.
    fn bisect_boundary(&mut self, row: &[f32], condition: &Condition) -> Option<(usize, [Row; 2])> {
        let input = condition.terms.choose(&mut self.rng)?.input;
        let build_row = |rank: i64| replace_input(row, input, float_from_rank(rank));
        let mut moved = row.to_vec();
        let mut holds = |rank| {
            moved[input] = float_from_rank(rank);
            condition.holds(&moved)
        };
        let mut high = i64::from(f32::MAX.to_bits());
        let mut low = !high;
        let low_outcome = holds(low);
        if holds(high) == low_outcome {
            return None;
        }
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            *(if holds(middle) == low_outcome {
                &mut low
            } else {
                &mut high
            }) = middle;
        }
        Some((input, [build_row(low), build_row(high)]))
    }

    /// Prefers the crossings at which the decision changes: elsewhere a moved boundary is masked.
    fn probe_boundary(&mut self, policy: &Policy, split: &Split, path: &Path<'_>, rows: &[Row]) {
        let decide = |row: &Row| {
            Controller::new(&policy.tree, policy.interface.controls.outputs()).decide(row)
        };
        let mut masked_crossing = None;
        let mut crossing_count = 0;
        for row in rows
            .iter()
            .cycle()
            .take(rows.len().max(2 * self.rows_per_node))
        {
            let Some((input, pair)) = self.bisect_boundary(row, &split.condition) else {
                continue;
            };
            let is_reached = pair.iter().all(|row| follows_path(row, path));
            if is_reached && decide(&pair[0]) != decide(&pair[1]) {
                self.add_crossing(input, &pair);
                crossing_count += 1;
                if crossing_count == self.rows_per_node {
                    return;
                }
            } else if is_reached || masked_crossing.is_none() {
                masked_crossing = Some((input, pair));
            }
        }
        if let Some((input, pair)) = masked_crossing {
            self.add_crossing(input, &pair);
        }
    }

    fn probe_leaf(&mut self, policy: &Policy, leaf: &Leaf, rows: &[Row]) {
        self.values.extend(rows.concat());
        if let Leaf::Guarded(guards) = leaf {
            self.probe_guards(guards, rows);
        }
        for (sum, output) in leaf.sums().iter().zip(policy.interface.controls.outputs()) {
            let terms: Vec<Term> = sum.terms().collect();
            for (index, row) in rows.iter().enumerate() {
                // At each end of the range, and within it, where clamping hides no weight.
                let fraction = [self.rng.random(), 0.0, 1.0][index % 3];
                let condition =
                    build_level_condition(sum, output.range.interpolate(fraction), row.len());
                if let Some((_, pair)) = self.bisect_boundary(row, &condition) {
                    self.values.extend(pair.concat());
                    self.add_special_value(row, &terms);
                }
                if output.is_integer {
                    let tie = output.range.interpolate(self.rng.random()).floor() + 0.5;
                    self.probe_tie(sum, row, tie);
                }
            }
        }
    }

    /// Probes where `sum` passes `tie`, which lies halfway between two integers. Inputs with few
    /// significant bits make the sum exact, so that it can equal `tie`.
    fn probe_tie(&mut self, sum: &Sum, row: &[f32], tie: f32) {
        let truncate_mantissa = |input: &f32| f32::from_bits(input.to_bits() & 0xfff0_0000);
        for row in [row.to_vec(), row.iter().map(truncate_mantissa).collect()] {
            if let Some((input, pair)) =
                self.bisect_boundary(&row, &build_level_condition(sum, tie, row.len()))
            {
                self.add_crossing(input, &pair);
            }
        }
    }

    fn add_crossing(&mut self, input: usize, [below, above]: &[Row; 2]) {
        let (low, high) = (below[input], above[input]);
        let (lower, higher) = match self.steps.get(input) {
            Some(step) => (low - step, high + step),
            None => (low.next_down(), high.next_up()),
        };
        for value in [lower, low, high, higher] {
            self.add_modified_row(below, input, value);
        }
    }

    fn add_special_value(&mut self, row: &[f32], terms: &[Term]) {
        if let (Some(term), Some(bits)) = (terms.choose(&mut self.rng), self.specials.next()) {
            self.add_modified_row(row, term.input, f32::from_bits(bits));
        }
    }

    fn add_modified_row(&mut self, row: &[f32], input: usize, value: f32) {
        self.values.extend(replace_input(row, input, value));
    }
}

fn follows_path(row: &[f32], path: &Path<'_>) -> bool {
    path.iter()
        .all(|(condition, outcome)| condition.holds(row) == *outcome)
}

fn replace_input(row: &[f32], input: usize, value: f32) -> Row {
    let mut row = row.to_vec();
    row[input] = value;
    row
}

/// The float at `rank` in the order of all floats, where 0 is +0.0 and -1 is -0.0.
fn float_from_rank(rank: i64) -> f32 {
    if rank < 0 {
        -f32::from_bits(!rank as u32)
    } else {
        f32::from_bits(rank as u32)
    }
}

/// A condition whose outcome changes approximately where `sum`, on `width` inputs, crosses `value`.
fn build_level_condition(sum: &Sum, value: f32, width: usize) -> Condition {
    Condition {
        terms: sum.terms().collect(),
        comparison: Comparison::Less,
        threshold: value - sum.evaluate(&vec![0.0; width]),
    }
}

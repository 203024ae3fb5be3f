//! A log as rows of numbers, and the loss of a tree on them.

use treeforge_policy::{Condition, Leaf, Output, Sum, Tree};

use super::Settings;

/// Rows of numbers, with each column's mean and standard deviation.
pub(super) struct Matrix {
    cells: Vec<f32>,
    pub(super) means: Vec<f64>,
    /// The standard deviations; 1 for a constant column.
    pub(super) scales: Vec<f64>,
}

impl Matrix {
    /// With its rows in this `order`.
    pub(super) fn from_columns(columns: &[&[f64]], order: &[u32]) -> Self {
        let rows = order.len();
        let compute_mean = |values: &[f64], transform: &dyn Fn(f64) -> f64| {
            order
                .iter()
                .map(|&row| transform(f64::from(values[row as usize] as f32)))
                .sum::<f64>()
                / rows as f64
        };
        let means: Vec<f64> = columns
            .iter()
            .map(|column| compute_mean(column, &|value| value))
            .collect();
        let scales = columns
            .iter()
            .zip(&means)
            .map(|(column, centre)| compute_mean(column, &|value| (value - centre).powi(2)).sqrt());
        Self {
            cells: order
                .iter()
                .flat_map(|&row| {
                    columns
                        .iter()
                        .map(move |column| column[row as usize] as f32)
                })
                .collect(),
            scales: scales
                .map(|scale| if scale > 0.0 { scale } else { 1.0 })
                .collect(),
            means,
        }
    }

    /// With all rows of `columns`, which have one length, in their own order.
    pub(super) fn from_all_rows(columns: &[Vec<f64>]) -> Self {
        let order = Vec::from_iter(0..columns[0].len() as u32);
        Self::from_columns(&Vec::from_iter(columns.iter().map(Vec::as_slice)), &order)
    }

    pub(super) fn row_count(&self) -> usize {
        self.cells.len() / self.width()
    }

    pub(super) fn width(&self) -> usize {
        self.means.len()
    }

    #[inline]
    pub(super) fn row(&self, row: u32) -> &[f32] {
        &self.cells[row as usize * self.width()..][..self.width()]
    }

    /// For each of `rows`: 1, and then these `columns` standardized.
    pub(super) fn build_design_matrix(&self, rows: &[u32], columns: &[usize]) -> Vec<f64> {
        let mut design = Vec::with_capacity(rows.len() * (columns.len() + 1));
        for values in rows.iter().map(|&row| self.row(row)) {
            design.push(1.0);
            design.extend(
                columns
                    .iter()
                    .map(|&column| self.standardize(column, values[column])),
            );
        }
        design
    }

    pub(super) fn standardize_row(&self, row: u32) -> impl Iterator<Item = f32> {
        (self.row(row).iter().enumerate())
            .map(|(column, &value)| self.standardize(column, value) as f32)
    }

    #[inline]
    pub(super) fn standardize(&self, column: usize, value: f32) -> f64 {
        (f64::from(value) - self.means[column]) / self.scales[column]
    }
}

pub(super) enum Decisions {
    /// Each row's action, and the number of actions.
    Actions(Vec<u32>, usize),
    Outputs(Matrix, Vec<Output>),
}

pub(super) struct Examples {
    pub(super) inputs: Matrix,
    pub(super) decisions: Decisions,
}

impl Examples {
    /// The index of each row.
    pub(super) fn list_rows(&self) -> Vec<u32> {
        (0..self.inputs.row_count() as u32).collect()
    }

    /// 1 for a wrong action; for outputs, the mean squared standardized error.
    #[inline]
    pub(super) fn compute_row_loss(&self, tree: &Tree, row: u32) -> f64 {
        let inputs = self.inputs.row(row);
        match (tree.find_leaf(inputs), &self.decisions) {
            (leaf, Decisions::Actions(choices, _)) => f64::from(u8::from(
                !matches!(*leaf, Leaf::Action(action) if action == choices[row as usize] as usize),
            )),
            (leaf, Decisions::Outputs(..)) => {
                self.compute_residuals(leaf, row)
                    .map(|residual| residual * residual)
                    .sum::<f64>()
                    / leaf.sums().len() as f64
            }
        }
    }

    /// By how many standard deviations each logged output exceeds the leaf's.
    #[inline]
    pub(super) fn compute_residuals(&self, leaf: &Leaf, row: u32) -> impl Iterator<Item = f64> {
        let (logged, scales, outputs): (&[f32], &[f64], &[Output]) = match &self.decisions {
            Decisions::Outputs(matrix, outputs) => (matrix.row(row), &matrix.scales, outputs),
            Decisions::Actions(..) => (&[], &[], &[]),
        };
        let inputs = self.inputs.row(row);
        leaf.sums().iter().enumerate().map(move |(output, sum)| {
            (f64::from(logged[output])
                - f64::from(outputs[output].range.clamp(sum.evaluate(inputs))))
                / scales[output]
        })
    }

    pub(super) fn compute_loss(&self, tree: &Tree, rows: &[u32]) -> f64 {
        rows.iter()
            .map(|&row| self.compute_row_loss(tree, row))
            .sum()
    }

    pub(super) fn compute_accuracy(&self, tree: &Tree, rows: &[u32]) -> f64 {
        1.0 - self.compute_loss(tree, rows) / rows.len() as f64
    }

    /// The `rows` on which the condition holds, and the others, in their order.
    pub(super) fn partition_rows(
        &self,
        condition: &Condition,
        rows: &[u32],
    ) -> (Vec<u32>, Vec<u32>) {
        // Each row is written to both lists and kept in one, since a branch here cannot be predicted.
        let (mut then_rows, mut else_rows, mut then_count) =
            (vec![0; rows.len()], vec![0; rows.len()], 0);
        for (index, &row) in rows.iter().enumerate() {
            (then_rows[then_count], else_rows[index - then_count]) = (row, row);
            then_count += usize::from(condition.holds(self.inputs.row(row)));
        }
        then_rows.truncate(then_count);
        else_rows.truncate(rows.len() - then_count);
        (then_rows, else_rows)
    }
}

/// The examples, and the parameters for training a tree on them.
#[derive(Clone, Copy)]
pub(super) struct TrainingProblem<'a> {
    pub(super) examples: &'a Examples,
    /// Whether a condition may have several terms.
    pub(super) oblique: bool,
    /// The most terms in a condition, and in each output of a leaf.
    pub(super) max_terms: usize,
    /// A thousandth of the loss of an uninformed tree: the unit of complexity penalties.
    pub(super) loss_unit: f64,
}

impl<'a> TrainingProblem<'a> {
    pub(super) fn new(examples: &'a Examples, row_count: usize, settings: &Settings) -> Self {
        let max_terms = settings.max_terms.unwrap_or(usize::MAX);
        Self {
            examples,
            oblique: settings.oblique && examples.inputs.width().min(max_terms) > 1,
            max_terms,
            loss_unit: row_count as f64 / 1000.0,
        }
    }

    /// The same problem, on this `fraction` of its rows.
    pub(super) fn with_row_fraction(self, fraction: f64) -> Self {
        Self {
            loss_unit: self.loss_unit * fraction,
            ..self
        }
    }

    /// The loss that the extra terms of a condition must save. A term can always correct a row
    /// through sampling noise.
    pub(super) fn compute_penalty(&self, condition: &Condition) -> f64 {
        let noise_allowance = if matches!(self.examples.decisions, Decisions::Actions(..)) {
            1.5
        } else {
            0.0
        };
        (condition.terms.len() - 1) as f64 * (0.5 * self.loss_unit + noise_allowance)
    }
}

/// The most terms in any condition of `tree`, or in any output of a leaf.
pub(super) fn count_max_terms(tree: &Tree) -> usize {
    let sums = tree.leaves().flat_map(Leaf::sums).map(Sum::terms);
    (tree.conditions().map(|condition| condition.terms.len()))
        .chain(sums.map(Iterator::count))
        .fold(0, usize::max)
}

/// A vector indexed by row, with a value for each of `rows`, which must be ascending.
pub(super) fn index_by_row(rows: &[u32], value: impl Fn(u32) -> f32) -> Vec<f32> {
    let mut values = vec![0.0; rows.last().map_or(0, |&last| last as usize + 1)];
    rows.iter()
        .for_each(|&row| values[row as usize] = value(row));
    values
}

/// The first `max_count` rows, which are an unbiased sample since the rows are shuffled.
pub(super) fn take_sample(rows: &[u32], max_count: usize) -> &[u32] {
    &rows[..rows.len().min(max_count)]
}

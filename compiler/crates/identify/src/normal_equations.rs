//! The normal equations of a fit. Runs interact only through the shared unknowns, so eliminating
//! each run's own ones first keeps the work linear in the number of runs.

use treeforge_policy::algebra::{add_outer_product, dot, solve_transposed};

use crate::problem::Problem;

/// A lower triangle by rows. Its last row is the right-hand side.
type Triangle = Vec<Vec<f64>>;

/// `JᵀJ` and `Jᵀr` for the weighted Jacobian `J` and residuals `r`, without the priors.
pub(crate) struct NormalEquations {
    /// For each run, over its local unknowns.
    blocks: Vec<Triangle>,
}

impl NormalEquations {
    pub fn new(problem: &Problem<'_>) -> Self {
        Self {
            blocks: vec![create_triangle(problem.unknowns.len()); problem.schedules.len()],
        }
    }

    /// Adds a sample of `run`: its derivative by each local unknown, and then its residual.
    #[inline]
    pub fn add_sample(&mut self, run: usize, terms: &[f64]) {
        add_outer_product(&mut self.blocks[run], terms, 1.0);
    }

    /// The diagonal of `JᵀJ`.
    pub fn compute_diagonal(&self, problem: &Problem<'_>) -> Vec<f64> {
        self.sum_blocks(problem, |block, local| block[local][local])
    }

    /// `Jᵀr`, plus the pull of the priors on `point`: the direction in which the cost falls.
    pub fn compute_descent(&self, problem: &Problem<'_>, point: &[f64]) -> Vec<f64> {
        let mut descent = self.sum_blocks(problem, |block, local| block[block.len() - 1][local]);
        for ((entry, unknown), coordinate) in
            descent.iter_mut().zip(problem.list_unknowns()).zip(point)
        {
            *entry += unknown.prior_precision * (unknown.center - coordinate);
        }
        descent
    }

    fn sum_blocks(
        &self,
        problem: &Problem<'_>,
        read: impl Fn(&Triangle, usize) -> f64,
    ) -> Vec<f64> {
        let mut sums = vec![0.0; problem.count_coordinates()];
        for (run, block) in self.blocks.iter().enumerate() {
            for local in 0..problem.unknowns.len() {
                sums[problem.get_index(run, local)] += read(block, local);
            }
        }
        sums
    }

    /// The Cholesky factors of `JᵀJ + diag(diagonal)`: for each run's own unknowns, and for the
    /// shared ones. The right-hand side is `right`, or else `Jᵀr`.
    fn factor(
        &self,
        problem: &Problem<'_>,
        diagonal: &[f64],
        right: Option<&[f64]>,
    ) -> (Vec<Triangle>, Triangle) {
        let (own_count, shared_count) = (problem.own_count, problem.count_shared());
        let mut reduced = create_triangle(shared_count);
        for index in 0..shared_count {
            reduced[index][index] = diagonal[index];
            reduced[shared_count][index] = right.map_or(0.0, |right| right[index]);
        }
        let mut blocks = self.blocks.clone();
        for (run, block) in blocks.iter_mut().enumerate() {
            let own = problem.get_index(run, 0)..problem.get_index(run, 0) + own_count;
            if let Some(right) = right {
                let row = &mut block[own_count + shared_count];
                row.fill(0.0);
                row[..own_count].copy_from_slice(&right[own.clone()]);
            }
            for (local, entry) in diagonal[own].iter().enumerate() {
                block[local][local] += entry;
            }
            eliminate_columns(block, own_count);
            for (sums, row) in reduced.iter_mut().zip(&block[own_count..]) {
                (sums.iter_mut().zip(&row[own_count..])).for_each(|(sum, entry)| *sum += entry);
            }
        }
        eliminate_columns(&mut reduced, shared_count);
        (blocks, reduced)
    }

    /// The log-determinant of `JᵀJ + diag(diagonal)`, and the squared error that a step leaves.
    pub fn compute_marginal_terms(&self, problem: &Problem<'_>, diagonal: &[f64]) -> (f64, f64) {
        let shared_count = problem.count_shared();
        let (blocks, reduced) = self.factor(problem, diagonal, None);
        let rows = (blocks.iter().flat_map(|block| &block[..problem.own_count]))
            .chain(&reduced[..shared_count]);
        let log_determinant = rows.map(|row| 2.0 * libm::log(row[row.len() - 1])).sum();
        (log_determinant, reduced[shared_count][shared_count])
    }

    /// Solves `(JᵀJ + diag(diagonal)) x = right`.
    pub fn solve(&self, problem: &Problem<'_>, diagonal: &[f64], right: &[f64]) -> Vec<f64> {
        let (own_count, shared_count) = (problem.own_count, problem.count_shared());
        let local_count = own_count + shared_count;
        let (blocks, reduced) = self.factor(problem, diagonal, Some(right));
        let mut solution = solve_transposed(
            &reduced[..shared_count],
            reduced[shared_count][..shared_count].to_vec(),
        );
        for block in &blocks {
            let mut right = block[local_count][..own_count].to_vec();
            for (row, shared) in block[own_count..local_count].iter().zip(&solution) {
                (right.iter_mut().zip(row)).for_each(|(entry, factor)| *entry -= factor * shared);
            }
            solution.extend(solve_transposed(&block[..own_count], right));
        }
        solution
    }
}

fn create_triangle(unknown_count: usize) -> Triangle {
    (1..=unknown_count + 1)
        .map(|length| vec![0.0; length])
        .collect()
}

/// Replaces the first `count` columns by their Cholesky factor, and the rest by its Schur
/// complement.
fn eliminate_columns(triangle: &mut Triangle, count: usize) {
    for index in 0..triangle.len() {
        let (earlier, later) = triangle.split_at_mut(index);
        let row = &mut later[0];
        for (column, other) in earlier.iter().enumerate() {
            let length = column.min(count);
            row[column] -= dot(&row[..length], &other[..length]);
            if column < count {
                row[column] = if other[column] > 0.0 {
                    row[column] / other[column]
                } else {
                    0.0
                };
            }
        }
        let length = index.min(count);
        row[index] -= dot(&row[..length], &row[..length]);
        if index < count {
            row[index] = row[index].max(0.0).sqrt();
        }
    }
}

//! Small symmetric linear systems, for least squares and Newton steps.

#[inline]
pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

/// Adds `weight` times the product of `vector` with itself to a lower `triangle`, stored by rows.
#[inline]
pub fn add_outer_product(triangle: &mut [Vec<f64>], vector: &[f64], weight: f64) {
    for (row, value) in triangle.iter_mut().zip(vector) {
        let factor = weight * value;
        row.iter_mut()
            .zip(vector)
            .for_each(|(entry, other)| *entry += factor * other);
    }
}

/// Solves `factorᵀ x = right` by back substitution, for a Cholesky `factor` stored by rows.
pub fn solve_transposed(factor: &[Vec<f64>], mut right: Vec<f64>) -> Vec<f64> {
    for (index, row) in factor.iter().enumerate().rev() {
        let value = divide_by_pivot(right[index], row[index]);
        right[index] = value;
        right
            .iter_mut()
            .zip(&row[..index])
            .for_each(|(entry, weight)| *entry -= value * weight);
    }
    right
}

fn divide_by_pivot(value: f64, pivot: f64) -> f64 {
    if pivot > 0.0 { value / pivot } else { 0.0 }
}

/// A positive semi-definite matrix, of which the lower triangle is kept.
#[derive(Clone, Debug)]
pub struct SymmetricMatrix(Vec<Vec<f64>>);

impl SymmetricMatrix {
    pub fn zero(size: usize) -> Self {
        Self((1..=size).map(|length| vec![0.0; length]).collect())
    }

    pub fn add_to_diagonal(&mut self, index: usize, value: f64) {
        self.0[index][index] += value;
    }

    /// Adds `weight` times the product of `vector` with itself.
    #[inline]
    pub fn add_outer_product(&mut self, vector: &[f64], weight: f64) {
        add_outer_product(&mut self.0, vector, weight);
    }

    /// The matrix of these rows and columns, which must be in rising order.
    pub fn extract_submatrix(&self, indices: &[usize]) -> Self {
        let row = |(place, &row): (usize, &usize)| {
            indices[..=place]
                .iter()
                .map(|&column| self.0[row][column])
                .collect()
        };
        Self(indices.iter().enumerate().map(row).collect())
    }

    /// By Cholesky's method. An unknown whose row the earlier rows explain is left at zero.
    pub fn solve(mut self, right: &[f64]) -> Vec<f64> {
        let mut solution = right.to_vec();
        for index in 0..self.0.len() {
            let (earlier, remainder) = self.0.split_at_mut(index);
            let row = &mut remainder[0];
            for (column, other) in earlier.iter().enumerate() {
                row[column] =
                    divide_by_pivot(row[column] - dot(&row[..column], other), other[column]);
            }
            let left = row[index] - dot(&row[..index], &row[..index]);
            row[index] = if left > 1e-14 * row[index] {
                left.sqrt()
            } else {
                0.0
            };
            solution[index] =
                divide_by_pivot(solution[index] - dot(&row[..index], &solution), row[index]);
        }
        solve_transposed(&self.0, solution)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_column_gets_no_weight() {
        let mut matrix = SymmetricMatrix::zero(3);
        let mut right = [0.0; 3];
        for x in [0.0, 1.0, 3.0] {
            matrix.add_outer_product(&[1.0, x, x], 1.0);
            right = [0, 1, 2].map(|index| right[index] + [1.0, x, x][index] * (5.0 - 2.0 * x));
        }
        let solution = matrix.solve(&right);
        assert!(
            (solution[0] - 5.0).abs() < 1e-12
                && (solution[1] + 2.0).abs() < 1e-12
                && solution[2] == 0.0
        );
    }
}

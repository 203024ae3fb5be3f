//! Coordinates for a tree's constants in which every direction matters about as much.
//!
//! Inputs are whitened where each node sees them. So the difference of a set point and a
//! measurement that follows it is one coordinate, however large the two are.

use serde::{Deserialize, Serialize};
use treeforge_policy::Law;
use treeforge_policy::algebra::{add_outer_product, dot, solve_transposed};

use super::Context;
use super::cma::factorize;
use super::edit::{AffineExpression, set_constants, set_expression_with_constant};
use super::sample::{NodeSample, Sample, compute_unit};
use super::scalar::{Scalar, repair_lines};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Basis {
    /// The law at the origin, in the form that [`set_constants`] needs.
    pub law: Law,
    free_flags: Vec<bool>,
    origin: Vec<f64>,
    /// For each coordinate, the first constant that it changes and the change to each from there.
    directions: Vec<(usize, Vec<f64>)>,
    /// The last coordinates, one each, of the length `step`.
    scalars: Vec<Scalar>,
    step: f64,
}

impl Basis {
    /// A coordinate of each expression has the length `step`, in that expression's units.
    pub fn new(law: Law, sample: &Sample, step: f64, context: &Context<'_>) -> Self {
        Self::with_shrinkage(
            law,
            sample,
            step,
            context.parameters.correlation_shrinkage,
            context,
        )
    }

    /// The same, with the inputs' correlations shrunk by this fraction. At 1, inputs are only scaled.
    pub fn with_shrinkage(
        mut law: Law,
        sample: &Sample,
        step: f64,
        shrinkage: f64,
        context: &Context<'_>,
    ) -> Self {
        let (mut origin, mut directions) = (Vec::new(), Vec::new());
        let nodes = sample.partition(&law.tree);
        for (site, expression) in context.skeleton().list_free_expressions(&law.tree) {
            let node = &nodes[site.node];
            let factor = factorize_correlation(&expression, node, shrinkage);
            let deviations: Vec<f64> = (expression.terms.iter())
                .map(|term| node.scales.deviations[term.input].into())
                .collect();
            let mut whitened = vec![0.0; factor.len()];
            for ((row, term), deviation) in factor.iter().zip(&expression.terms).zip(&deviations) {
                whitened
                    .iter_mut()
                    .zip(row)
                    .for_each(|(sum, entry)| *sum += entry * deviation * f64::from(term.weight));
            }
            let deviation = dot(&whitened, &whitened).sqrt();
            // Scaling a condition changes no decision, so its own direction is left out.
            let axes = list_axes(&whitened, site.output.is_none());
            let unit = f64::from(compute_unit(
                site,
                deviation as f32,
                &context.task().interface,
            ));
            let length = step * unit / (1.0 + axes.len() as f64).sqrt();
            directions.push((origin.len(), vec![length]));
            for axis in axes {
                let weights: Vec<f64> = (solve_transposed(&factor, axis).iter().zip(&deviations))
                    .map(|(weight, deviation)| length * weight / deviation)
                    .collect();
                let means = expression
                    .terms
                    .iter()
                    .map(|term| f64::from(node.scales.means[term.input]));
                let offset = -means
                    .zip(&weights)
                    .map(|(mean, weight)| mean * weight)
                    .sum::<f64>();
                directions.push((origin.len(), [vec![offset], weights].concat()));
            }
            origin.extend(expression.constants().map(f64::from));
            set_expression_with_constant(&mut law.tree, site, &expression);
        }
        Self {
            free_flags: context.skeleton().mark_free_nodes(&law.tree),
            scalars: context.list_scalars(&law, sample),
            step,
            law,
            origin,
            directions,
        }
    }

    pub fn dimension(&self) -> usize {
        self.directions.len() + self.scalars.len()
    }

    /// Gives `law`, a copy of the basis's own, the constants at `point`.
    pub fn write_point(
        &self,
        mut point: impl Iterator<Item = f64>,
        law: &mut Law,
        buffer: &mut Vec<f64>,
    ) {
        buffer.clone_from(&self.origin);
        for ((first, changes), coordinate) in self.directions.iter().zip(&mut point) {
            buffer[*first..]
                .iter_mut()
                .zip(changes)
                .for_each(|(constant, change)| *constant += coordinate * change);
        }
        let finite = |&constant: &f64| {
            if constant.is_nan() {
                0.0
            } else {
                (constant as f32).clamp(f32::MIN, f32::MAX)
            }
        };
        let mut free_flags = self.free_flags.iter().copied();
        set_constants(
            &mut law.tree,
            &mut free_flags,
            &mut buffer.iter().map(finite),
        );
        for (scalar, coordinate) in self.scalars.iter().zip(point) {
            scalar.write(law, scalar.compute_moved(self.step * coordinate));
        }
        repair_lines(law);
    }
}

/// The Cholesky factor of the correlations of the expression's inputs, shrunk towards none.
fn factorize_correlation(
    expression: &AffineExpression,
    node: &NodeSample<'_>,
    shrinkage: f64,
) -> Vec<Vec<f64>> {
    let (term_count, row_count) = (expression.terms.len(), node.rows.len() as f64);
    let mut correlation: Vec<Vec<f64>> = (1..=term_count).map(|length| vec![0.0; length]).collect();
    let weight = (1.0 - shrinkage) / (row_count + term_count as f64);
    let mut standardized = Vec::new();
    for row in &node.rows {
        let inputs = expression.terms.iter().map(|term| term.input);
        standardized.clear();
        standardized.extend(inputs.map(|input| {
            f64::from((row[input] - node.scales.means[input]) / node.scales.deviations[input])
        }));
        add_outer_product(&mut correlation, &standardized, weight);
    }
    let mut factor = correlation.clone();
    for (index, row) in correlation.iter_mut().enumerate() {
        row[index] = row[index].max(1.0 - shrinkage) + shrinkage;
    }
    factorize(&correlation, &mut factor);
    factor
}

/// An orthonormal basis by Householder's reflection, whose first axis is `vector`'s if that is not zero.
fn list_axes(vector: &[f64], skips_first: bool) -> Vec<Vec<f64>> {
    let mut normal = vector.to_vec();
    if let Some(first) = normal.first_mut() {
        *first += dot(vector, vector).sqrt().copysign(*first);
    }
    let scale = 2.0 / dot(&normal, &normal).max(1e-200);
    let reflect = |axis: usize| {
        (normal.iter().enumerate())
            .map(|(index, value)| f64::from(index == axis) - scale * value * normal[axis])
            .collect()
    };
    (usize::from(skips_first)..vector.len())
        .map(reflect)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{create_sample, parse_law, with_context};
    use super::*;

    #[test]
    fn each_coordinate_moves_an_output_equally_far_though_its_inputs_nearly_cancel() {
        with_context("MountainCarContinuous-v0", 0, |context, _| {
            let rows = || {
                (0..400).map(|index| {
                    let setpoint = 900.0 + (index / 20) as f32;
                    vec![setpoint, setpoint + (index % 20) as f32 / 4.0]
                })
            };
            let sample = create_sample(rows(), &context.task().interface);
            let start = parse_law("inputs a, b outputs u in [-1, 1]", "u = 0*a + 0*b");
            let basis = Basis::new(start, &sample, 1.0, context);
            for axis in 0..basis.dimension() {
                let mut law = basis.law.clone();
                basis.write_point(
                    (0..3).map(|index| f64::from(index == axis)),
                    &mut law,
                    &mut Vec::new(),
                );
                let (_, expression) = super::super::edit::list_expressions(&law.tree).remove(0);
                let mean_square = rows()
                    .map(|row| expression.evaluate(&row).powi(2))
                    .sum::<f32>()
                    / 400.0;
                assert!((0.25..0.35).contains(&mean_square), "{axis}: {mean_square}");
            }
        });
    }

    #[test]
    fn a_condition_has_no_coordinate_that_only_scales_it() {
        let axes = list_axes(&[3.0, -4.0, 12.0], true);
        assert_eq!(axes.len(), 2);
        assert!(
            axes.iter()
                .all(|axis| dot(axis, &[3.0, -4.0, 12.0]).abs() < 1e-12)
        );
    }
}

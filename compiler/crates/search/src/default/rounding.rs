//! Constants with as few digits as a tolerance allows.

use treeforge_policy::{Interface, Law, Tree};

use super::edit::set_expression;
use super::sample::{Sample, compute_unit};
use super::scalar::{list_scalars, repair_lines};
use super::skeleton::Skeleton;
use crate::Grammar;

/// In units of each expression, from fine to coarse.
pub const TOLERANCES: [f32; 8] = [0.000_05, 0.001, 0.003, 0.008, 0.015, 0.03, 0.07, 0.15];

/// The significant digits of `value`, up to 5.
pub fn count_digits(value: f32) -> usize {
    if value == 0.0 {
        return 0;
    }
    let magnitude = f64::from(value.abs());
    let mut scale = libm::exp10(-libm::floor(libm::log10(magnitude)) - 1.0);
    let is_exact = |_: &usize| {
        scale *= 10.0;
        (libm::round(magnitude * scale) / scale) as f32 == value.abs()
    };
    (1..5).find(is_exact).unwrap_or(5)
}

fn round_to_digits(value: f32, digits: usize) -> f32 {
    if digits == 0 || value == 0.0 {
        return 0.0;
    }
    let value = f64::from(value);
    let scale = libm::exp10(digits as f64 - 1.0 - libm::floor(libm::log10(value.abs())));
    (libm::round(value * scale) / scale) as f32
}

fn find_shortest(value: f32, tolerance: f32) -> f32 {
    let mut roundings = (0..8).map(|digits| round_to_digits(value, digits));
    roundings
        .find(|rounded| (rounded - value).abs() <= tolerance)
        .unwrap_or(value)
}

/// `law`, with each free constant moved by at most `tolerance` units of its expression. Each condition is
/// scaled so that its strongest weight is ±1 and its first is positive.
pub fn round_constants(
    law: &Law,
    sample: &Sample,
    tolerance: f32,
    interface: &Interface,
    skeleton: Skeleton<'_>,
    grammar: Grammar,
) -> Law {
    // Limits and time constants matter less than gains do.
    const LINE_FACTOR: f32 = 4.0;
    let (mut result, nodes) = (law.clone(), sample.partition(&law.tree));
    for scalar in list_scalars(law, skeleton, &sample.scales, interface) {
        let tolerance = tolerance
            * if scalar.is_in_line() {
                LINE_FACTOR
            } else {
                1.0
            };
        let max_change = tolerance.min(0.5) * scalar.compute_slope();
        scalar.write(&mut result, find_shortest(scalar.value, max_change));
    }
    repair_lines(&mut result);
    for (site, mut expression) in skeleton.list_free_expressions(&law.tree) {
        let scales = &nodes[site.node].scales;
        let strongest = (expression
            .terms
            .iter()
            .copied()
            .filter(|_| site.output.is_none()))
        .max_by(|&a, &b| {
            scales
                .term_deviation(a)
                .total_cmp(&scales.term_deviation(b))
        });
        let anchor = strongest.map(|term| term.input);
        expression.scale(strongest.map_or(1.0, |term| term.weight.abs().recip()));
        let max_change =
            tolerance * compute_unit(site, scales.expression_deviation(&expression), interface);
        for term in &mut expression.terms {
            let mut max_change = max_change / scales.deviations[term.input];
            if Some(term.input) == anchor || anchor.is_some() && grammar == Grammar::Oblique {
                max_change = max_change.min(0.5 * term.weight.abs());
            }
            let weight = find_shortest(term.weight, max_change);
            expression.offset += (term.weight - weight) * scales.means[term.input];
            term.weight = weight;
        }
        expression.terms.retain(|term| term.weight != 0.0);
        expression.offset = find_shortest(expression.offset, max_change);
        match (result.tree.get_node_mut(site.node), site.output) {
            _ if !expression.constants().all(f32::is_finite) => continue,
            (Tree::Split(split), _) if expression.terms[0].weight < 0.0 => {
                expression.scale(-1.0);
                split.condition.comparison = split.condition.comparison.mirrored();
            }
            (_, Some(output)) if expression.terms.is_empty() => {
                expression.offset =
                    interface.controls.outputs()[output].clamp_and_round(expression.offset);
            }
            _ => {}
        }
        set_expression(&mut result.tree, site, &expression);
    }
    result
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{create_sample, parse_law};
    use super::*;

    #[test]
    fn a_coarser_tolerance_gives_fewer_digits_and_terms() {
        let declarations = "inputs x, y, z actions a, b";
        let interface = Interface::parse(declarations, "test").unwrap();
        let rows = (0..27).map(|index| {
            [1, 3, 9]
                .map(|period| (index / period % 3 - 1) as f32)
                .to_vec()
        });
        let sample = create_sample(rows, &interface);
        let parse = |condition| {
            parse_law(
                declarations,
                &format!("if {condition} {{ a }} else {{ b }}"),
            )
        };
        let tree = parse("-1.236*x + 4*y + 0.03*z < 2.0004");
        for (tolerance, expected) in [
            (0.0002, "0.309*x - y - 0.0075*z > -0.5"),
            (0.02, "0.3*x - y > -0.5"),
        ] {
            assert_eq!(
                round_constants(
                    &tree,
                    &sample,
                    tolerance,
                    &interface,
                    Skeleton::default(),
                    Grammar::Mixed
                ),
                parse(expected)
            );
        }
    }
}

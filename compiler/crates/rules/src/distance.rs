//! The distance from a step to the region in which a formula holds.

use serde::Serialize;

use super::deadline::{Deadline, Timeout};
use super::fitted::Rules;
use super::formula::Formula;
use super::inequality::{Inequality, is_lower_bound};
use super::nearest::{self, HalfSpace};
use super::partition::partition;

/// How the distance from a decision to its rule is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// Between beliefs: from 0 to 1, and 1 if no belief satisfies the rule.
    Hellinger,
    /// For columns that are not probabilities: Euclidean, with each column in units of its standard
    /// deviation over the trace. Infinite if no values satisfy the rule.
    Standardized,
}

impl std::fmt::Display for Metric {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Hellinger => "Hellinger distance",
            Self::Standardized => "Euclidean distance in standard deviations",
        })
    }
}

/// Limits on one distance, whose search can be exponential in the size of the formula.
pub(super) struct Budget {
    pub(super) branch_count: usize,
    pub(super) deadline: Deadline,
}

/// A metric on some inputs. The others, such as `step`, keep their values.
#[derive(Clone, Debug)]
pub(super) struct DistanceMeasure {
    metric: Metric,
    variable_inputs: Vec<usize>,
    /// One for each of `variable_inputs`.
    units: Vec<f64>,
}

impl DistanceMeasure {
    pub(super) fn for_belief(belief: &[usize]) -> Self {
        Self {
            metric: Metric::Hellinger,
            variable_inputs: belief.to_vec(),
            units: vec![1.0; belief.len()],
        }
    }

    /// The metric that suits the `columns` of the rules' inputs.
    pub(super) fn for_columns(rules: &Rules, columns: &[&[f64]]) -> Self {
        if !rules.belief.is_empty() {
            return Self::for_belief(&rules.belief);
        }
        let variable_inputs = rules.informative_inputs();
        let deviation = |&input: &usize| {
            let (values, count) = (columns[input], columns[input].len() as f64);
            let mean = values.iter().sum::<f64>() / count;
            let deviation = (values
                .iter()
                .map(|value| (value - mean).powi(2))
                .sum::<f64>()
                / count)
                .sqrt();
            if deviation.is_normal() && deviation > 1e-12 * mean.abs() {
                deviation
            } else {
                1.0
            }
        };
        Self {
            metric: Metric::Standardized,
            units: variable_inputs.iter().map(deviation).collect(),
            variable_inputs,
        }
    }

    pub(super) fn metric(&self) -> Metric {
        self.metric
    }

    /// Strict bounds count as closed.
    pub(super) fn compute_distance(&self, formula: &Formula<Inequality>, values: &[f64]) -> f64 {
        let mut unlimited = Budget {
            branch_count: usize::MAX,
            deadline: Deadline::NEVER,
        };
        self.compute_distance_within(formula, values, &mut unlimited)
            .unwrap_or(f64::INFINITY)
    }

    pub(super) fn compute_distance_within(
        &self,
        formula: &Formula<Inequality>,
        values: &[f64],
        budget: &mut Budget,
    ) -> Result<f64, Timeout> {
        let mut start: Vec<f64> = self
            .variable_inputs
            .iter()
            .zip(&self.units)
            .map(|(&input, unit)| values[input] / unit)
            .collect();
        if self.metric == Metric::Hellinger {
            // Rounded probabilities may not sum to exactly 1.
            let total: f64 = start.iter().sum();
            start
                .iter_mut()
                .for_each(|probability| *probability /= total);
        }
        let region = formula.rewrite(&mut |atom| self.to_half_space(atom, values));
        self.measure_region(&region, &start, budget)
    }

    /// Euclidean distances on disjoint inputs add as squares, so such parts are searched
    /// separately.
    fn measure_region(
        &self,
        region: &Formula<HalfSpace>,
        start: &[f64],
        budget: &mut Budget,
    ) -> Result<f64, Timeout> {
        let is_compound = |part: &Formula<HalfSpace>| !matches!(part, Formula::Atom(_));
        let mut best = match (self.metric, region) {
            (Metric::Hellinger, _) => 1.0,
            (_, Formula::Any(cases)) => {
                return (cases.iter()).try_fold(f64::INFINITY, |best, case| {
                    Ok(best.min(self.measure_region(case, start, budget)?))
                });
            }
            (_, Formula::All(parts)) if parts.iter().any(is_compound) => {
                let groups = partition(parts.iter().map(list_coordinates));
                if groups.len() > 1 {
                    return groups.iter().try_fold(0.0_f64, |total, group| {
                        let part =
                            Formula::all(group.items.iter().map(|&item| parts[item].clone()));
                        Ok(libm::hypot(
                            total,
                            self.measure_region(&part, start, budget)?,
                        ))
                    });
                }
                f64::INFINITY
            }
            _ => f64::INFINITY,
        };
        self.branch_on_half_spaces(region, start, &mut Vec::new(), &mut best, budget)?;
        Ok(best)
    }

    fn to_half_space(&self, atom: &Inequality, values: &[f64]) -> Formula<HalfSpace> {
        if !atom.uses_any(&self.variable_inputs) {
            return Formula::constant(atom.holds(|input| values[input]));
        }
        let sign = if is_lower_bound(atom.comparison) {
            -1.0
        } else {
            1.0
        };
        let mut half_space = HalfSpace {
            normal: vec![0.0; self.variable_inputs.len()],
            bound: -sign * atom.sum.rounded_constant(),
        };
        for term in atom.sum.terms() {
            match self
                .variable_inputs
                .iter()
                .position(|&input| input == term.index)
            {
                Some(index) => half_space.normal[index] = sign * term.rounded * self.units[index],
                None => half_space.bound -= sign * term.rounded * values[term.index],
            }
        }
        Formula::Atom(half_space)
    }

    /// Lowers `best` to the distance to the part of `region` within the `active` half-spaces. It
    /// branches only where the nearest point violates `region`, so no normal form is ever built.
    fn branch_on_half_spaces<'a>(
        &self,
        region: &'a Formula<HalfSpace>,
        start: &[f64],
        active: &mut Vec<&'a HalfSpace>,
        best: &mut f64,
        budget: &mut Budget,
    ) -> Result<(), Timeout> {
        if !active.is_empty() {
            budget.branch_count = budget.branch_count.checked_sub(1).ok_or(Timeout)?;
            budget.deadline.check()?;
        }
        let nearest = match self.metric {
            _ if active.is_empty() => Some((0.0, start.to_vec())),
            Metric::Hellinger => nearest::find_nearest_belief(start, active),
            Metric::Standardized => nearest::find_nearest_point(start, active),
        };
        let Some((distance, point)) = nearest.filter(|(distance, _)| distance < best) else {
            return Ok(());
        };
        let is_satisfied = |half_space: &HalfSpace| {
            half_space.excess(&point) <= 0.0
                || active.iter().any(|&other| std::ptr::eq(other, half_space))
        };
        let Some(branches) = find_violated_half_spaces(region, &is_satisfied) else {
            *best = distance;
            return Ok(());
        };
        for half_space in branches {
            active.push(half_space);
            self.branch_on_half_spaces(region, start, active, best, budget)?;
            active.pop();
        }
        Ok(())
    }
}

fn list_coordinates(region: &Formula<HalfSpace>) -> Vec<usize> {
    let weights = region
        .atoms()
        .into_iter()
        .flat_map(|half_space| half_space.normal.iter().enumerate());
    weights
        .filter(|(_, weight)| **weight != 0.0)
        .map(|(index, _)| index)
        .collect()
}

/// `None` if `region` is satisfied; otherwise violated half-spaces, one of which holds wherever it
/// does.
fn find_violated_half_spaces<'a>(
    region: &'a Formula<HalfSpace>,
    is_satisfied: &impl Fn(&HalfSpace) -> bool,
) -> Option<Vec<&'a HalfSpace>> {
    match region {
        Formula::Atom(half_space) => (!is_satisfied(half_space)).then(|| vec![half_space]),
        Formula::All(parts) => parts
            .iter()
            .filter_map(|part| find_violated_half_spaces(part, is_satisfied))
            .min_by_key(Vec::len),
        Formula::Any(parts) => parts
            .iter()
            .map(|part| find_violated_half_spaces(part, is_satisfied))
            .collect::<Option<Vec<_>>>()
            .map(|lists| lists.concat()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse_rules(formula: &str) -> Rules {
        Rules::parse(
            &format!("#: inputs p0, p1, p2, step\nselect a when {formula}"),
            "test",
        )
        .unwrap()
    }

    fn compute_hellinger(formula: &str, [p0, p1, p2]: [f64; 3]) -> f64 {
        DistanceMeasure::for_belief(&[0, 1, 2])
            .compute_distance(&parse_rules(formula).lines[0].formula, &[p0, p1, p2, 7.0])
    }

    #[test]
    fn distances_to_the_papers_rule_match_the_closed_forms() {
        let cases = ["p0 >= 0.841", "p2 <= 0.004", "p0 >= 0.789 and p1 >= 0.156"];
        for (belief, expected) in [
            ([0.335, 0.333, 0.332], [0.379_531, 0.384_554, 0.350_476]),
            ([0.6, 0.3, 0.1], [0.193_540, 0.182_252, 0.146_433]),
            ([0.0, 0.0, 1.0], [0.775_404, 0.967_861, 0.874_917]),
        ] {
            for (case, expected) in cases.iter().zip(expected) {
                assert!(
                    (compute_hellinger(case, belief) - expected).abs() < 1e-6,
                    "{case} from {belief:?}"
                );
            }
            let minimum = expected.into_iter().fold(1.0, f64::min);
            assert!((compute_hellinger(&cases.join(" or "), belief) - minimum).abs() < 1e-6);
        }
    }

    #[test]
    fn an_empty_region_is_at_distance_one() {
        for formula in [
            "step == 35 and p0 >= 0.1",
            "p0 >= 0.6 and p1 >= 0.6",
            "p0 - p1 >= 1.5",
            "p2 <= -0.1",
        ] {
            assert_eq!(
                compute_hellinger(formula, [0.2, 0.3, 0.5]),
                1.0,
                "{formula}"
            );
        }
    }

    #[test]
    fn other_columns_are_measured_in_standard_deviations() {
        let columns: [&[f64]; 4] = [&[-2.0, 2.0], &[-10.0, 10.0], &[0.0, 0.0], &[0.0, 1.0]];
        let compute_distance = |formula| {
            let rules = parse_rules(formula);
            DistanceMeasure::for_columns(&rules, &columns)
                .compute_distance(&rules.lines[0].formula, &[0.0; 4])
        };
        assert_eq!(compute_distance("p0 >= 6 and p1 <= -40"), 5.0);
        assert!((compute_distance("5 * p0 + p1 >= 20") - 2.0_f64.sqrt()).abs() < 1e-9);
        assert_eq!(
            compute_distance("(p0 >= 6 or p0 <= -8) and (p1 <= -40 or p1 >= 50)"),
            5.0
        );
        assert_eq!(
            compute_distance("p0 + p1 >= 1 and p0 + p1 <= 0"),
            f64::INFINITY
        );
    }

    proptest! {
        #![proptest_config(crate::formula::build_seeded_config(200))]

        /// The same region, written so that the general solver must handle it.
        #[test]
        fn weighted_sums_agree_with_plain_bounds(counts in [0..5_u8, 0..5_u8, 1..5_u8], low in 0..=100, high in 0..=100) {
            let total: u8 = counts.iter().sum();
            let belief = counts.map(|count| f64::from(count) / f64::from(total));
            let plain = compute_hellinger(&format!("100 * p0 >= {low} and 100 * p1 <= {high}"), belief);
            let summed = compute_hellinger(&format!("100 * p1 + 100 * p2 <= {} and 100 * p0 + 100 * p2 >= {}", 100 - low, 100 - high), belief);
            let tolerance = if low == 100 || high == 0 { 1e-3 } else { 1e-4 };
            prop_assert!((plain - summed).abs() < tolerance, "{plain} against {summed}");
        }
    }
}

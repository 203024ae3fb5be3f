//! Tunes and simplifies a policy of one leaf and one output, by its error in a free run.

use rayon::prelude::*;
use treeforge_policy::algebra::{SymmetricMatrix, dot};
use treeforge_policy::{
    Addend, Field, Law, Leaf, Let, LetForm, Location, Owner, Policy, Range, Sum, Term, Tree,
};

use super::lines::remove_unused_lines;
use super::sequences::Sample;
use crate::split::round_to_digits;

/// The names of the lines whose constants are structure, and are not tuned.
pub(super) const STEP_COUNTER: &str = "steps";
pub(super) const WINDUP_PREFIX: &str = "windup_";

/// The weight of an error at a limit of the output, where a safety branch may have decided.
const LIMIT_WEIGHT: f64 = 0.03;
/// Errors beyond this many standard deviations of the output count linearly.
const OUTLIER_SCALE: f64 = 0.1;
/// The root mean square change of the residuals that a finite difference aims at.
const TARGET_RESPONSE: f64 = 1e-3;
/// Tuning stops when an iteration multiplies the cost by more than this.
const MAX_COST_RATIO: f64 = 0.98;
/// A cost below this is the rounding error of `f32`.
const MIN_COST: f64 = 1e-10;
/// Initial policies with costs below this are equally good, and the first is taken.
const EXACT_COST: f64 = 1e-6;
/// The number of initial policies that are tuned.
const START_COUNT: usize = 3;

/// The best result of tuning the first of `policies`, which is the simplest, and the most accurate.
pub(super) fn tune_best(policies: Vec<Policy>, sample: &Sample<'_>) -> Option<Policy> {
    let valid = policies
        .into_par_iter()
        .filter(|policy| policy.validate().is_ok());
    let mut starts: Vec<_> = valid
        .map(|policy| (compute_cost(&policy, sample).max(EXACT_COST), policy))
        .collect();
    starts.get_mut(1..)?.sort_by(|a, b| a.0.total_cmp(&b.0));
    starts.dedup_by_key(|start| start.0);
    let tuned: Vec<_> = (starts.into_par_iter().take(START_COUNT))
        .map(|(_, policy)| tune(policy, sample, 20))
        .collect();
    let best = tuned
        .into_iter()
        .min_by(|a, b| a.0.max(EXACT_COST).total_cmp(&b.0.max(EXACT_COST)));
    // An error in a set point's last digit grows over a long run, so rounding can lower the loss.
    best.map(|(_, policy)| round_constants(policy, sample, true))
}

/// Removes the terms and limits that the log does not clearly show.
pub(super) fn simplify(mut policy: Policy, sample: &Sample<'_>) -> Policy {
    let mut max_cost = f64::INFINITY;
    let mut locations = Vec::new();
    let mut index = 0;
    loop {
        if index == 0 {
            max_cost = max_cost.min(1.1 * compute_cost(&policy, sample) + 2e-6);
            locations = list_locations(&policy, true);
        }
        let Some(&location) = locations.get(index) else {
            return policy;
        };
        let tune_variant = |variant: Policy| match compute_cost(&variant, sample) {
            cost if cost <= max_cost => Some(variant),
            _ => Some(tune(variant, sample, 4))
                .filter(|tuned| tuned.0 <= max_cost)
                .map(|tuned| tuned.1),
        };
        index += 1;
        if let Some(variant) = list_simpler_variants(&policy, location)
            .into_iter()
            .find_map(tune_variant)
        {
            let remaining_count = locations.len() - index;
            policy = variant;
            max_cost = max_cost.min(1.1 * compute_cost(&policy, sample) + 2e-6);
            locations = list_locations(&policy, true);
            index = locations.len().saturating_sub(remaining_count).max(1);
        }
    }
}

/// Tunes `policy` once more, and rounds its constants.
pub(super) fn finalize(policy: Policy, sample: &Sample<'_>) -> Policy {
    round_constants(tune(policy, sample, 6).1, sample, false)
}

/// With `widens_limits`, a limit that `sample` does not show is moved out, since other runs need more.
fn round_constants(mut policy: Policy, sample: &Sample<'_>, widens_limits: bool) -> Policy {
    let max_cost = 1.01 * compute_cost(&policy, sample) + 1e-7;
    for location in list_locations(&policy, false) {
        let value = get_constant(&policy, location);
        let widened = match (location.owner, location.field) {
            (Owner::Let(index), field @ (Field::Low | Field::High)) if widens_limits => {
                let margin = 2.0
                    * policy.lets[index]
                        .form
                        .declared_range()
                        .map_or(0.0, Range::half_width);
                Some(round_to_digits(
                    value + if field == Field::Low { -margin } else { margin },
                    1,
                ))
            }
            _ => None,
        };
        let rounded = (1..8).map(|digits| round_to_digits(value, digits));
        let mut values: Vec<f32> = widened.into_iter().chain(rounded).collect();
        values.dedup();
        let mut variants = values
            .into_iter()
            .map(|value| with_constants(&policy, &[location], &[value]));
        if let Some(variant) = variants
            .find(|variant| variant.validate().is_ok() && compute_cost(variant, sample) <= max_cost)
        {
            policy = variant;
        }
    }
    policy
}

/// `policy` without the addend or the limit at `location`, or with a weight there of exactly ±1.
fn list_simpler_variants(policy: &Policy, location: Location) -> Vec<Policy> {
    let (mut law, mut variants) = (policy.to_law(), Vec::new());
    match (location.field, location.owner) {
        (Field::Addend { index, .. }, owner) => {
            let Some(sum) = get_sum_mut(&mut law, owner).filter(|sum| sum.0.len() > 1) else {
                return variants;
            };
            let removed = sum.0.remove(index);
            variants.push(remove_unused_lines(&policy.with_law(law)));
            if let (Addend::Term(term), Owner::Let(_)) = (removed, owner)
                && (f32::EPSILON..0.1).contains(&(term.weight.abs() - 1.0).abs())
            {
                variants.push(with_constants(policy, &[location], &[term.weight.signum()]));
            }
        }
        (Field::MaxIncrement, Owner::Let(index)) => {
            if let LetForm::Accumulate { max_increment, .. } = &mut law.lets[index].form {
                *max_increment = None;
                variants.push(policy.with_law(law));
            }
        }
        _ => {}
    }
    variants
}

fn get_sum_mut(law: &mut Law, owner: Owner) -> Option<&mut Sum> {
    match (owner, &mut law.tree) {
        (Owner::Let(index), _) => law.lets[index].form.sum_mut(),
        (Owner::Node(_), Tree::Leaf(Leaf::Outputs(sums))) => sums.first_mut(),
        _ => None,
    }
}

/// The constants of `policy`, those of the lines first. Weights of ±1 are structure, and listed only
/// with `includes_unit_weights`. The constants by which a clamp acts as a gate are never listed.
fn list_locations(policy: &Policy, includes_unit_weights: bool) -> Vec<Location> {
    let mut law = policy.to_law();
    let is_fixed =
        |line: &Let| line.name.starts_with(STEP_COUNTER) || line.name.starts_with(WINDUP_PREFIX);
    let lines = (0..law.lets.len()).filter(|&index| !is_fixed(&policy.lets[index]));
    let reads_counter = |term: Term| {
        let line = term.input.checked_sub(policy.interface.inputs.len());
        line.is_some_and(|line| policy.lets[line].name.starts_with(STEP_COUNTER))
    };
    let mut locations = Vec::new();
    for owner in lines.map(Owner::Let).chain([Owner::Node(0)]) {
        let addends = get_sum_mut(&mut law, owner).map_or(Vec::new(), |sum| sum.0.clone());
        let is_listed = |&index: &usize| match addends[index] {
            Addend::Term(term) => {
                !reads_counter(term) && (includes_unit_weights || term.weight.abs() != 1.0)
            }
            Addend::Constant(_) => true,
        };
        let is_plain = matches!(owner, Owner::Let(index) if !policy.lets[index].form.is_stateful());
        let parameters = [Field::MaxIncrement, Field::Alpha, Field::Low, Field::High];
        let fields = ((0..addends.len()).rev().filter(is_listed))
            .map(|index| Field::Addend { output: 0, index })
            .chain(parameters.into_iter().filter(|_| !is_plain));
        let candidates = fields.map(|field| Location { owner, field });
        locations.extend(candidates.filter(|&location| law.get_constant_mut(location).is_some()));
    }
    locations
}

fn get_constant(policy: &Policy, location: Location) -> f32 {
    policy
        .to_law()
        .get_constant_mut(location)
        .map_or(0.0, |value| *value)
}

fn with_constants(policy: &Policy, locations: &[Location], values: &[f32]) -> Policy {
    let mut law = policy.to_law();
    for (&location, &value) in locations.iter().zip(values) {
        if let Some(constant) = law.get_constant_mut(location) {
            *constant = match location.field {
                Field::Alpha => value.max(0.25 * *constant).min(1.0),
                Field::MaxIncrement => value.max(0.25 * *constant),
                _ => value,
            };
        }
    }
    policy.with_law(law)
}

/// The standardized errors of a free run, compressed beyond [`OUTLIER_SCALE`].
fn compute_residuals(policy: &Policy, sample: &Sample<'_>) -> Vec<f64> {
    let scale = sample.sequences.output_scales[sample.columns.start];
    let range = policy.interface.controls.outputs()[0].range;
    let mut residuals = Vec::new();
    sample.run_freely(policy, |row, action| {
        let logged = sample.get_action(row)[0];
        let error = (f64::from(logged) - f64::from(action[0])) / scale;
        let weight = if range.low < logged && logged < range.high {
            1.0
        } else {
            LIMIT_WEIGHT
        };
        residuals.push(weight * error / (1.0 + error.abs() / OUTLIER_SCALE).sqrt());
    });
    residuals
}

fn compute_mean_square(values: &[f64]) -> f64 {
    dot(values, values) / values.len() as f64
}

/// The mean square of the residuals, which is less sensitive to outliers than the loss.
pub(super) fn compute_cost(policy: &Policy, sample: &Sample<'_>) -> f64 {
    compute_mean_square(&compute_residuals(policy, sample))
}

/// Levenberg-Marquardt on the residuals. Returns the cost and the policy.
fn tune(mut policy: Policy, sample: &Sample<'_>, max_iterations: usize) -> (f64, Policy) {
    const DAMPINGS: [f64; 6] = [1e-7, 1e-4, 1e-2, 0.1, 1.0, 10.0];
    let locations = list_locations(&policy, false);
    let mut steps: Vec<f32> = (locations.iter())
        .map(|&location| 1e-3 * get_constant(&policy, location).abs())
        .collect();
    let mut residuals = compute_residuals(&policy, sample);
    for _ in 0..max_iterations {
        let cost = compute_mean_square(&residuals);
        if cost < MIN_COST {
            break;
        }
        let derivatives: Vec<Vec<f64>> = (locations.par_iter().zip(&mut steps))
            .map(|(&location, step)| differentiate(&policy, sample, &residuals, location, step))
            .collect();
        let mut products = SymmetricMatrix::zero(locations.len());
        let mut row_derivatives = vec![0.0; locations.len()];
        for row in 0..residuals.len() {
            (row_derivatives.iter_mut().zip(&derivatives))
                .for_each(|(value, column)| *value = column[row]);
            products.add_outer_product(&row_derivatives, 1.0);
        }
        let gradient = Vec::from_iter(derivatives.iter().map(|column| dot(column, &residuals)));
        let try_damping = |damping: f64| {
            let mut damped = products.clone();
            for (index, column) in derivatives.iter().enumerate() {
                damped.add_to_diagonal(index, damping * dot(column, column));
            }
            let values = Vec::from_iter(
                (locations.iter().zip(damped.solve(&gradient)))
                    .map(|(&location, change)| get_constant(&policy, location) - change as f32),
            );
            let variant = with_constants(&policy, &locations, &values);
            variant.validate().ok()?;
            let residuals = compute_residuals(&variant, sample);
            Some((compute_mean_square(&residuals), variant, residuals))
        };
        let trials: Vec<_> = DAMPINGS.into_par_iter().filter_map(try_damping).collect();
        let best = trials.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
        let Some((new_cost, variant, new_residuals)) = best.filter(|trial| trial.0 < cost) else {
            break;
        };
        (policy, residuals) = (variant, new_residuals);
        if new_cost > MAX_COST_RATIO * cost {
            break;
        }
    }
    (compute_mean_square(&residuals), policy)
}

/// The derivative of the `residuals` by the constant at `location`. Sensitivities span many decades,
/// so `step` is adapted until its response is near [`TARGET_RESPONSE`].
fn differentiate(
    policy: &Policy,
    sample: &Sample<'_>,
    residuals: &[f64],
    location: Location,
    step: &mut f32,
) -> Vec<f64> {
    let value = get_constant(policy, location);
    let max_step = match location.field {
        Field::Addend { .. } => f32::MAX,
        _ => 0.05 * value.abs().max(1e-3),
    };
    let mut changes = Vec::new();
    let mut actual_step = 0.0;
    for _ in 0..4 {
        *step = step
            .max(4.0 * f32::EPSILON * value.abs())
            .max(1e-12)
            .min(max_step);
        let variant = with_constants(policy, &[location], &[value - *step]);
        actual_step = f64::from(get_constant(&variant, location)) - f64::from(value);
        changes = compute_residuals(&variant, sample);
        (changes.iter_mut().zip(residuals)).for_each(|(change, residual)| *change -= residual);
        let factor = TARGET_RESPONSE / compute_mean_square(&changes).sqrt();
        if (0.1..10.0).contains(&factor) || factor > 1.0 && *step == max_step {
            break;
        }
        *step *= factor.clamp(1e-4, 1e4) as f32;
    }
    let factor = if actual_step == 0.0 {
        0.0
    } else {
        actual_step.recip()
    };
    changes.iter().map(|change| change * factor).collect()
}

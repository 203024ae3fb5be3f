//! The usual forms of a PID as `let` lines, with initial constants from estimated gains.

use treeforge_policy::{LetForm, Policy, Range, Sum, Tree};

use super::super::identification::{Estimate, Gains};
use super::super::lines::{Lines, add_constant, build_sum};
use super::super::minimize::{minimize_on_grid, minimize_over_alpha};
use super::super::sequences::Sample;
use super::super::tuning::{STEP_COUNTER, WINDUP_PREFIX, compute_cost};

/// Two weights within this fraction of each other are taken to be equal.
const WEIGHT_TOLERANCE: f64 = 0.02;
/// Conditional integration stops when the previous output is this close to a limit, as a fraction
/// of its range.
const SATURATION_MARGIN: f32 = 1e-3;

/// At 1, back-calculation is the velocity form.
const MAX_TRACKING_ALPHA: f32 = 0.9;

/// How a controller integrates, and how it limits windup.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    NoIntegrator,
    /// The integral and its increments are clamped.
    Positional,
    /// Each step adds a change to the previous output.
    Velocity,
    /// The integral tracks the output that was applied.
    BackCalculation,
    /// The same, with two more lines so that the first output is a positional controller's.
    BackCalculationFromReset,
    /// The integral stops while the output is saturated and the error drives it further.
    Conditional,
}

/// What the forms share.
pub(super) struct Terms<'a> {
    lines: Lines<'a>,
    /// The output without its integral and its offset: weights and indices.
    feedback: Vec<(f32, usize)>,
    /// The integral gain, and the index of what is integrated.
    integrator: Option<(f32, usize)>,
    /// The index of the derivative.
    rate: Option<usize>,
    /// The output less the feedback, on the rows where it is not limited, in ascending order.
    remainders: Vec<f32>,
    /// The median of the same at the start of a run.
    initial_remainder: f32,
    /// The magnitudes of what is integrated, in ascending order.
    error_magnitudes: Vec<f32>,
}

impl<'a> Terms<'a> {
    /// `None` if `estimate` has no state.
    pub(super) fn new(
        template: &'a Policy,
        sample: &Sample<'_>,
        estimate: &Estimate,
    ) -> Option<Self> {
        let has_state =
            |gains: &Gains| gains.integral != 0.0 || gains.derivative != 0.0 || gains.is_filtered;
        if estimate.slew.is_none() && !estimate.gains.iter().any(has_state) {
            return None;
        }
        let mut lines = Lines::new(template);
        let add_signal = |gains: &Gains| match gains.is_filtered {
            true => lines.add_filter(gains.input, estimate.alpha as f32),
            false => gains.input,
        };
        let signals: Vec<usize> = estimate.gains.iter().map(add_signal).collect();
        let to_sum = |weights: &[f64]| {
            let mut terms = Vec::from_iter(
                (weights.iter().zip(&signals)).map(|(&weight, &signal)| (weight as f32, signal)),
            );
            terms.retain(|term| term.0 != 0.0);
            terms.sort_by_key(|term| term.0 < 0.0);
            build_sum(terms)
        };
        let mut proportional =
            Vec::from_iter(estimate.gains.iter().map(|gains| gains.proportional));
        let (mut feedback, mut integrator, mut error) = (Vec::new(), None, None);

        let integrand = normalize_gains(sample, estimate, |gains| gains.integral);
        let difference = normalize_gains(sample, estimate, |gains| gains.proportional)
            .filter(Direction::is_difference);
        if let Some(direction) = integrand.as_ref().or(difference.as_ref()) {
            let mut sum = to_sum(&direction.weights);
            if integrand.is_some() {
                // Rounding the weights must not move the error at the inputs' means.
                let offset: f64 = (estimate.gains.iter().zip(&direction.weights))
                    .map(|(gains, weight)| {
                        (gains.integral / direction.gain - weight)
                            * sample.sequences.input_means[gains.input]
                    })
                    .sum();
                sum = add_constant(sum, (estimate.drift / direction.gain + offset) as f32);
                if direction.weights.iter().all(|&weight| weight <= 0.0) {
                    sum.0.rotate_right(1);
                }
            }
            let index = lines.add_plain("error", sum);
            let gain =
                proportional[direction.measurement] / direction.weights[direction.measurement];
            for ((value, weight), gains) in proportional
                .iter_mut()
                .zip(&direction.weights)
                .zip(&estimate.gains)
            {
                // Without a change of the set point, its gain is taken to be the measurement's.
                *value = if gains.change_fraction > 0.0 {
                    *value - gain * weight
                } else {
                    0.0
                };
            }
            feedback.push((gain as f32, index));
            integrator = integrand
                .is_some()
                .then_some((direction.gain as f32, index));
            error = Some((index, &direction.weights));
        }
        let mut rate = None;
        if let Some(direction) = normalize_gains(sample, estimate, |gains| gains.derivative) {
            let sign = direction.weights[direction.measurement];
            let is_parallel = |weights: &[f64], sign: f64| {
                weights.iter().filter(|&&weight| weight != 0.0).count() > 1
                    && std::iter::zip(weights, &direction.weights)
                        .all(|(a, b)| (sign * a - b).abs() <= WEIGHT_TOLERANCE * a.abs())
            };
            let (sum, gain) = match error {
                Some((index, weights)) if is_parallel(weights, 1.0) => {
                    (build_sum([(1.0, index)]), direction.gain)
                }
                Some((index, weights)) if is_parallel(weights, -1.0) => {
                    (build_sum([(1.0, index)]), -direction.gain)
                }
                _ => (
                    to_sum(&Vec::from_iter(
                        direction.weights.iter().map(|weight| sign * weight),
                    )),
                    sign * direction.gain,
                ),
            };
            let index = if estimate.alpha < 1.0 {
                let sum = build_sum([(1.0, lines.add("delta", LetForm::Diff { sum }))]);
                lines.add(
                    "rate",
                    LetForm::Lowpass {
                        sum,
                        alpha: estimate.alpha as f32,
                    },
                )
            } else {
                lines.add("rate", LetForm::Diff { sum })
            };
            feedback.push((gain as f32, index));
            rate = Some(index);
        }
        // The changes do not show the gain of an input that hardly changes, so it gets a term too.
        for ((gains, weight), &signal) in estimate.gains.iter().zip(proportional).zip(&signals) {
            if weight != 0.0 || gains.change_fraction < 0.1 {
                feedback.push((weight as f32, signal));
            }
        }

        let rows = &estimate.unlimited_rows;
        let columns = sample.replay(&lines.build_policy(Tree::action(0)), rows);
        let compute_remainder = |index: usize| {
            let terms = feedback
                .iter()
                .map(|&(weight, input)| weight * columns[input][index] as f32);
            sample.get_action(rows[index])[0] - terms.sum::<f32>()
        };
        let first_indices =
            (sample.runs.iter()).filter_map(|run| rows.iter().position(|row| run.contains(row)));
        let errors = integrator.iter().flat_map(|&(_, index)| &columns[index]);
        Some(Self {
            initial_remainder: get_quantile(
                &sort_values(first_indices.map(compute_remainder)),
                0.5,
            ),
            remainders: sort_values((0..rows.len()).map(compute_remainder)),
            error_magnitudes: sort_values(errors.map(|error| error.abs() as f32)),
            lines,
            feedback,
            integrator,
            rate,
        })
    }

    /// The policies from which to tune `form`; none if it does not apply.
    pub(super) fn list_initial_policies(&self, form: Form, sample: &Sample<'_>) -> Vec<Policy> {
        let Some((gain, error)) = self.integrator.filter(|_| form != Form::NoIntegrator) else {
            let sum = add_constant(
                build_sum(self.feedback.clone()),
                get_quantile(&self.remainders, 0.5),
            );
            return Vec::from_iter(
                (form == Form::NoIntegrator).then(|| self.lines.build_linear_policy(sum)),
            );
        };
        let mut lines = self.lines.clone();
        match form {
            Form::NoIntegrator | Form::Positional => {
                self.list_positional(&lines, gain, &build_sum([(1.0, error)]))
            }
            Form::Conditional => {
                let sum = self.add_conditional_error(&mut lines, error);
                self.list_positional(&lines, gain, &sum)
            }
            Form::Velocity => {
                let change = lines.add(
                    "change",
                    LetForm::Diff {
                        sum: build_sum(self.feedback.clone()),
                    },
                );
                let previous = lines.add_previous(0);
                vec![lines.build_linear_policy(build_sum([
                    (1.0, previous),
                    (1.0, change),
                    (gain, error),
                ]))]
            }
            Form::BackCalculation | Form::BackCalculationFromReset => {
                // These two are searched with the estimated gains, since tuning all constants at
                // once stalls far from them.
                let [low, high] =
                    [0.0, 1.0].map(|fraction| f64::from(get_quantile(&self.remainders, fraction)));
                let offsets =
                    [-1.0, 0.0, 0.5, 1.0, 2.0].map(|fraction| low + fraction * (high - low));
                let build_policy = |alpha: f64| {
                    let build = |offset: Option<f64>| {
                        let alpha = MAX_TRACKING_ALPHA * alpha as f32;
                        self.build_back_calculation(
                            gain,
                            error,
                            alpha,
                            offset.map(|offset| offset as f32),
                        )
                    };
                    let find_offset = || {
                        minimize_on_grid(&offsets, 8, |offset| {
                            compute_cost(&build(Some(offset)), sample)
                        })
                    };
                    build((form == Form::BackCalculationFromReset).then(find_offset))
                };
                vec![build_policy(minimize_over_alpha(8, |alpha| {
                    compute_cost(&build_policy(alpha), sample)
                }))]
            }
        }
    }

    /// The log shows the integral only together with the offset, and its limits only if they are
    /// reached, so each has several initial values.
    fn list_positional(&self, lines: &Lines<'_>, gain: f32, increment: &Sum) -> Vec<Policy> {
        let [low, median, high] =
            [0.0, 0.5, 1.0].map(|fraction| get_quantile(&self.remainders, fraction));
        let bounds =
            [0.9, 0.98].map(|fraction| Some(get_quantile(&self.error_magnitudes, fraction)));
        let mut policies = Vec::new();
        for offset in [0.0, self.initial_remainder, median] {
            // A wide range includes the integral's initial value, 0.
            let span = high.max(offset) - low.min(offset);
            for [low_margin, high_margin] in [[span, span], [span, 0.0], [0.0, span], [0.0, 0.0]] {
                for max_increment in [None, bounds[0], bounds[1]] {
                    let mut lines = lines.clone();
                    let range = Range {
                        low: (low - low_margin - offset) / gain,
                        high: (high + high_margin - offset) / gain,
                    };
                    let sum = increment.clone();
                    let integral = lines.add(
                        "integral",
                        LetForm::Accumulate {
                            sum,
                            max_increment,
                            range,
                        },
                    );
                    let mut terms = self.feedback.clone();
                    terms.insert(1, (gain, integral));
                    policies
                        .push(lines.build_linear_policy(add_constant(build_sum(terms), offset)));
                }
            }
        }
        policies
    }

    /// The error, less a line for each limit of the output. That line equals the error while the
    /// previous output is at the limit and the error drives it further, and is 0 otherwise.
    fn add_conditional_error(&self, lines: &mut Lines<'_>, error: usize) -> Sum {
        let range = lines.template.interface.controls.outputs()[0].range;
        let max_error = round_up(10.0 * get_quantile(&self.error_magnitudes, 1.0));
        let weight = round_up(0.1 * max_error / (SATURATION_MARGIN * (range.high - range.low)));
        let previous = lines.add_previous(0);
        let mut add_windup = |side: &str, limit: f32, low, high| {
            let mut sum = build_sum([(weight, previous)]);
            if limit != 0.0 {
                sum = add_constant(sum, -weight * limit);
            }
            sum.0.extend(build_sum([(1.0, error)]).0);
            lines.add(
                &format!("{WINDUP_PREFIX}{side}"),
                LetForm::Plain {
                    sum,
                    range: Some(Range { low, high }),
                },
            )
        };
        let high = add_windup("high", range.high, 0.0, max_error);
        let low = add_windup("low", range.low, -max_error, 0.0);
        build_sum([(1.0, error), (-1.0, high), (-1.0, low)])
    }

    /// While the output is not limited, it changes by `1 - alpha` times the change of the feedback,
    /// plus `alpha` times the term of the error. With an `offset`, the first output is the feedback
    /// plus that.
    fn build_back_calculation(
        &self,
        gain: f32,
        error: usize,
        alpha: f32,
        offset: Option<f32>,
    ) -> Policy {
        let mut lines = self.lines.clone();
        let terms = self
            .feedback
            .iter()
            .map(|&(weight, input)| (weight / (1.0 - alpha), input));
        let feedback = lines.add_plain("feedback", build_sum(terms));
        let previous = lines.add_previous(0);
        let mut terms = vec![(1.0, previous), (-1.0, feedback), (gain / alpha, error)];
        if let Some(offset) = offset {
            terms.push((1.0, self.add_start(&mut lines, gain / alpha, offset)));
        }
        let sum = build_sum(terms);
        let integral = lines.add("integral", LetForm::Lowpass { sum, alpha });
        lines.build_linear_policy(build_sum([(1.0, feedback), (1.0, integral)]))
    }

    /// A filter starts at its first argument, and an integral at a constant. This line is the
    /// difference at the first step, if that is positive, and 0 from then on.
    fn add_start(&self, lines: &mut Lines<'_>, error_weight: f32, offset: f32) -> usize {
        let range = lines.template.interface.controls.outputs()[0].range;
        let steps = lines.add(
            STEP_COUNTER,
            LetForm::Accumulate {
                sum: add_constant(Sum(Vec::new()), 1.0),
                max_increment: None,
                range: Range {
                    low: 0.0,
                    high: 2.0,
                },
            },
        );
        let limit = round_up(10.0 * (range.high - range.low));
        let mut terms = self.feedback.clone();
        terms[0].0 -= error_weight;
        // A rate is 0 at the first step.
        terms.retain(|term| Some(term.1) != self.rate);
        terms.push((-limit, steps));
        let sum = add_constant(build_sum(terms), limit + offset - range.clamp(0.0));
        let range = Some(Range {
            low: 0.0,
            high: limit,
        });
        lines.add("start", LetForm::Plain { sum, range })
    }
}

/// The next power of 10.
fn round_up(value: f32) -> f32 {
    libm::exp10f(libm::log10f(value).ceil())
}

/// Gains on several inputs, as one positive gain on a weighted sum.
struct Direction {
    gain: f64,
    /// One for each of the estimate's inputs.
    weights: Vec<f64>,
    /// The index of the input that has the weight ±1 by definition.
    measurement: usize,
}

impl Direction {
    fn is_difference(&self) -> bool {
        let weights = Vec::from_iter(self.weights.iter().filter(|&&weight| weight != 0.0));
        matches!(weights[..], [a, b] if a + b == 0.0)
    }
}

/// `None` if `get_gain` gives only zeros. The measurement is the input that contributes most, among
/// those that change often.
fn normalize_gains(
    sample: &Sample<'_>,
    estimate: &Estimate,
    get_gain: fn(&Gains) -> f64,
) -> Option<Direction> {
    let compute_importance = |gains: &Gains| {
        get_gain(gains).abs()
            * sample.sequences.input_scales[gains.input]
            * (gains.change_fraction + 0.01)
    };
    let (measurement, gains) = (estimate.gains.iter().enumerate())
        .max_by(|a, b| compute_importance(a.1).total_cmp(&compute_importance(b.1)))?;
    let gain = Some(get_gain(gains).abs()).filter(|&gain| gain > 0.0)?;
    let compute_weight = |gains: &Gains| match get_gain(gains) / gain {
        weight if (weight.abs() - 1.0).abs() < WEIGHT_TOLERANCE => weight.signum(),
        weight => weight,
    };
    Some(Direction {
        gain,
        weights: estimate.gains.iter().map(compute_weight).collect(),
        measurement,
    })
}

fn sort_values(values: impl Iterator<Item = f32>) -> Vec<f32> {
    let mut values: Vec<f32> = values.collect();
    values.sort_by(f32::total_cmp);
    values
}

fn get_quantile(sorted: &[f32], fraction: f32) -> f32 {
    sorted[(fraction * (sorted.len() - 1) as f32) as usize]
}

//! The region of the inputs that reaches a node, and the conditions that are constant in it.
//!
//! Every claim holds for the `f32` arithmetic of [`Condition::holds`], with its rounding, its
//! infinities and its NaN. An input with a declared range takes only the values in that range.
//!
//! ```
//! use treeforge_policy::region::Region;
//! use treeforge_policy::{Comparison, Policy, Condition};
//!
//! let policy: Policy = "inputs x  actions stay  stay".parse()?;
//! let negative = Condition::axis_aligned(0, Comparison::Less, 0.0);
//! let others = Region::from_interface(&policy.interface).restrict(&negative, false);
//! assert_eq!(others.find_constant_value(&Condition::axis_aligned(0, Comparison::Less, -1.0)), Some(false));
//! // NaN fails both conditions, so `x >= 0` is still open.
//! assert_eq!(others.find_constant_value(&Condition::axis_aligned(0, Comparison::GreaterOrEqual, 0.0)), None);
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

use super::{Comparison, Condition, Interface, Term};

/// Two different sums are compared only up to this many terms each, because the
/// cost grows with the cube of that number.
const MAX_COMPARED_TERMS: usize = 12;

/// A set that holds every input for which some conditions have given truth values.
#[derive(Clone, Debug)]
pub struct Region<'a> {
    inputs: Vec<Interval>,
    /// What earlier conditions revealed about sums of several terms.
    sums: Vec<(&'a [Term], Interval)>,
}

impl<'a> Region<'a> {
    /// All inputs within the declared ranges.
    pub fn from_interface(interface: &Interface) -> Self {
        let inputs = interface.inputs.iter().map(|input| {
            input.range.map_or(Interval::ANY, |range| {
                Interval::between(range.low, range.high)
            })
        });
        Self {
            inputs: inputs.collect(),
            sums: Vec::new(),
        }
    }

    /// The part in which `condition` gives this `truth_value`.
    #[must_use]
    pub fn restrict(&self, condition: &'a Condition, truth_value: bool) -> Self {
        let mut part = self.clone();
        let sum = Interval::from_condition(condition, truth_value);
        if truth_value {
            for term in &condition.terms {
                part.inputs[term.input].nan = false;
            }
        }
        match condition.terms[..] {
            [Term { weight, input }] if weight != 0.0 => {
                part.inputs[input] = part.inputs[input].intersect(sum.compute_preimage(weight));
            }
            _ => part.sums.push((&condition.terms, sum)),
        }
        part
    }

    /// The truth value of `condition`, if it is provably the same throughout the region.
    pub fn find_constant_value(&self, condition: &Condition) -> Option<bool> {
        let sum = self.bound_sum(&condition.terms);
        [false, true].into_iter().find(|&truth_value| {
            sum.intersect(Interval::from_condition(condition, !truth_value))
                .is_empty()
        })
    }

    /// Whether the input with this index is neither infinite nor NaN throughout the region.
    pub fn is_finite(&self, input: usize) -> bool {
        let Interval { low, high, nan } = self.inputs[input];
        low.is_finite() && high.is_finite() && !nan
    }

    fn bound_sum(&self, terms: &[Term]) -> Interval {
        let from_inputs = terms.iter().fold(Interval::between(0.0, 0.0), |sum, term| {
            sum.add(self.inputs[term.input].scaled(term.weight))
        });
        self.sums.iter().fold(from_inputs, |sum, &(known, values)| {
            let implied = [1.0, -1.0]
                .into_iter()
                .find(|&sign| is_same_sum(terms, known, sign))
                .map(|sign| values.scaled(sign))
                .or_else(|| self.bound_by_known_sum(terms, known, values));
            sum.intersect(implied.unwrap_or(Interval::ANY))
        })
    }

    /// Bounds the sum of `terms`, given the `values` of the sum of `known`. For any factor f,
    /// `terms = f * known + rest`, and the inputs' intervals bound the rest. The best f cancels
    /// one of the inputs.
    fn bound_by_known_sum(
        &self,
        terms: &[Term],
        known: &[Term],
        values: Interval,
    ) -> Option<Interval> {
        let (error, known_error) = (
            self.compute_rounding_bound(terms)?,
            self.compute_rounding_bound(known)?,
        );
        let known_span = (
            f64::from(values.low) - known_error,
            f64::from(values.high) + known_error,
        );
        let mut weights: Vec<(usize, [f64; 2])> = Vec::new();
        for (side, sum) in [terms, known].into_iter().enumerate() {
            for term in sum {
                let at = weights.iter().position(|(input, _)| *input == term.input);
                let at = at.unwrap_or_else(|| {
                    weights.push((term.input, [0.0; 2]));
                    weights.len() - 1
                });
                weights[at].1[side] += f64::from(term.weight);
            }
        }
        let scale = |(low, high): (f64, f64), factor: f64| {
            let (a, b) = (low * factor, high * factor);
            (a.min(b), a.max(b))
        };
        let factors = weights
            .iter()
            .map(|(_, [weight, known_weight])| weight / known_weight);
        let bounds = factors.filter(|factor| factor.is_normal()).map(|factor| {
            let (mut low, mut high) = scale(known_span, factor);
            for &(input, [weight, known_weight]) in &weights {
                let input = self.inputs[input];
                let span = (input.low.into(), input.high.into());
                let rest = scale(span, weight - factor * known_weight);
                (low, high) = (low + rest.0, high + rest.1);
            }
            Interval::between(
                ((low - error) as f32).next_down(),
                ((high + error) as f32).next_up(),
            )
        });
        bounds.reduce(Interval::intersect)
    }

    /// Twice the most by which a sum in `f32` can differ from the true one, if it cannot overflow.
    fn compute_rounding_bound(&self, terms: &[Term]) -> Option<f64> {
        if terms.len() > MAX_COMPARED_TERMS || !terms.iter().all(|term| self.is_finite(term.input))
        {
            return None;
        }
        let largest = |term: &Term| {
            let Interval { low, high, .. } = self.inputs[term.input];
            f64::from(term.weight.abs()) * f64::from(low.abs().max(high.abs()))
        };
        let size: f64 = terms.iter().map(largest).sum();
        let error_per_operation = size * f64::from(f32::EPSILON) + f64::from(f32::MIN_POSITIVE);
        (size < f64::from(f32::MAX) / 2.0).then_some(error_per_operation * (terms.len() + 1) as f64)
    }
}

/// Whether `terms` round exactly as `sign` times `known` does. Only the first two terms commute.
fn is_same_sum(terms: &[Term], known: &[Term], sign: f32) -> bool {
    let same = |a: &Term, b: &Term| a.input == b.input && a.weight == sign * b.weight;
    match (terms, known) {
        ([a], [b]) => same(a, b),
        ([a, b, rest @ ..], [c, d, others @ ..]) => {
            rest.len() == others.len()
                && (same(a, c) && same(b, d) || same(a, d) && same(b, c))
                && rest.iter().zip(others).all(|(a, b)| same(a, b))
        }
        _ => false,
    }
}

/// The `f32` from `low` to `high` (none if `low` is the greater), and perhaps NaN.
#[derive(Clone, Copy, Debug)]
struct Interval {
    low: f32,
    high: f32,
    nan: bool,
}

impl Interval {
    const ANY: Self = Self {
        low: f32::NEG_INFINITY,
        high: f32::INFINITY,
        nan: true,
    };

    fn between(low: f32, high: f32) -> Self {
        Self {
            low,
            high,
            nan: false,
        }
    }

    /// The sums for which `condition` gives this `truth_value`.
    fn from_condition(condition: &Condition, truth_value: bool) -> Self {
        use Comparison::{Greater, GreaterOrEqual, Less, LessOrEqual};
        let (at, Self { low, high, .. }) = (condition.threshold, Self::ANY);
        let (low, high) = match (condition.comparison, truth_value) {
            (Less, true) | (GreaterOrEqual, false) => (low, at.next_down()),
            (LessOrEqual, true) | (Greater, false) => (low, at),
            (Greater, true) | (LessOrEqual, false) => (at.next_up(), high),
            (GreaterOrEqual, true) | (Less, false) => (at, high),
        };
        let nan = !truth_value;
        Self { low, high, nan }
    }

    fn has_no_numbers(self) -> bool {
        self.low > self.high
    }

    fn is_empty(self) -> bool {
        self.has_no_numbers() && !self.nan
    }

    fn intersect(self, other: Self) -> Self {
        Self {
            low: self.low.max(other.low),
            high: self.high.min(other.high),
            nan: self.nan && other.nan,
        }
    }

    // Rounding never reverses an order, so the ends of an interval bound a rounded result.
    fn scaled(self, weight: f32) -> Self {
        if self.has_no_numbers() {
            return self;
        }
        if weight == 0.0 {
            let nan = self.nan || self.low.is_infinite() || self.high.is_infinite();
            return Self {
                nan,
                ..Self::between(0.0, 0.0)
            };
        }
        let (a, b) = (self.low * weight, self.high * weight);
        Self {
            low: a.min(b),
            high: a.max(b),
            ..self
        }
    }

    fn add(self, other: Self) -> Self {
        let cancels = |a: Self, b: Self| a.high == f32::INFINITY && b.low == f32::NEG_INFINITY;
        let nan = self.nan || other.nan || cancels(self, other) || cancels(other, self);
        if let Some(empty) = [self, other].into_iter().find(|side| side.has_no_numbers()) {
            return Self { nan, ..empty };
        }
        Self {
            // `max` and `min` turn the NaN of opposite infinities into "no bound".
            low: (self.low + other.low).max(f32::NEG_INFINITY),
            high: (self.high + other.high).min(f32::INFINITY),
            nan,
        }
    }

    /// The inputs whose product with `weight`, which is not 0, is one of these values.
    fn compute_preimage(self, weight: f32) -> Self {
        let (size, product) = (weight.abs(), self.scaled(weight.signum()));
        Self {
            low: find_least_satisfying(|input| input * size >= product.low),
            high: -find_least_satisfying(|negated| -negated * size <= product.high),
            ..self
        }
    }
}

/// The least `f32` for which `holds`, which must stay true from there up to infinity.
fn find_least_satisfying(holds: impl Fn(f32) -> bool) -> f32 {
    let at = |rank: i64| f32::from_bits(rank.unsigned_abs() as u32).copysign(rank as f32);
    let mut high = i64::from(f32::INFINITY.to_bits());
    let mut low = -high;
    while low < high {
        let middle = (low + high) >> 1;
        if holds(at(middle)) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    at(low)
}

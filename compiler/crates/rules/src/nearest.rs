//! The nearest point of a convex region: in Hellinger distance, and in Euclidean distance.

use treeforge_policy::algebra::{SymmetricMatrix, dot};

/// The points whose product with `normal` is at most `bound`.
#[derive(Clone, Debug)]
pub(super) struct HalfSpace {
    pub(super) normal: Vec<f64>,
    pub(super) bound: f64,
}

impl HalfSpace {
    pub(super) fn excess(&self, point: &[f64]) -> f64 {
        dot(&self.normal, point) - self.bound
    }
}

/// A distance, and the point at which it is reached.
type Nearest = Option<(f64, Vec<f64>)>;

/// Rounding must not empty a region that is a single point.
const TOLERANCE: f64 = 1e-12;

/// The interval of each coordinate within `domain`, if every half-space bounds only one.
fn as_box(half_spaces: &[&HalfSpace], domain: [f64; 2]) -> Option<Vec<[f64; 2]>> {
    let mut intervals = vec![domain; half_spaces.first()?.normal.len()];
    for half_space in half_spaces {
        let mut weights = half_space
            .normal
            .iter()
            .zip(&mut intervals)
            .filter(|(weight, _)| **weight != 0.0);
        let ((weight, [low, high]), None) = (weights.next()?, weights.next()) else {
            return None;
        };
        if *weight > 0.0 {
            *high = high.min(half_space.bound / weight);
        } else {
            *low = low.max(half_space.bound / weight);
        }
    }
    Some(intervals)
}

fn is_empty(intervals: &[[f64; 2]]) -> bool {
    intervals
        .iter()
        .any(|[low, high]| *low > high + TOLERANCE * high.abs())
}

/// The point within all `half_spaces` that is nearest to `start`.
pub(super) fn find_nearest_point(start: &[f64], half_spaces: &[&HalfSpace]) -> Nearest {
    let point = match as_box(half_spaces, [f64::NEG_INFINITY, f64::INFINITY]) {
        Some(intervals) if is_empty(&intervals) => return None,
        Some(intervals) => start
            .iter()
            .zip(intervals)
            .map(|(value, [low, high])| value.max(low).min(high))
            .collect(),
        None => project_cyclically(start, half_spaces)?,
    };
    Some((
        start
            .iter()
            .zip(&point)
            .map(|(a, b)| (a - b).powi(2))
            .sum::<f64>()
            .sqrt(),
        point,
    ))
}

/// Hildreth's method: projects on each half-space in turn, first undoing its earlier correction.
fn project_cyclically(start: &[f64], half_spaces: &[&HalfSpace]) -> Option<Vec<f64>> {
    const MAX_SWEEPS: usize = 5000;
    let mut point = start.to_vec();
    let mut multipliers = vec![0.0_f64; half_spaces.len()];
    let mut max_change: f64 = 0.0;
    for _ in 0..MAX_SWEEPS {
        max_change = 0.0;
        for (half_space, multiplier) in half_spaces.iter().zip(&mut multipliers) {
            let square = dot(&half_space.normal, &half_space.normal);
            let change = (half_space.excess(&point) / square).max(-*multiplier);
            *multiplier += change;
            point
                .iter_mut()
                .zip(&half_space.normal)
                .for_each(|(value, weight)| *value -= change * weight);
            max_change = max_change.max(change.abs() * square.sqrt());
        }
        if max_change < TOLERANCE {
            break;
        }
    }
    // Between half-spaces with no common point the projections never converge.
    (max_change < 1e-5).then_some(point)
}

/// The distribution within all `half_spaces` that is nearest to the distribution `start`.
pub(super) fn find_nearest_belief(start: &[f64], half_spaces: &[&HalfSpace]) -> Nearest {
    let (overlap, point) = match as_box(half_spaces, [0.0, 1.0]) {
        Some(intervals) => {
            let point = scale_into_box(start, &intervals)?;
            (
                start.iter().zip(&point).map(|(p, q)| (p * q).sqrt()).sum(),
                point,
            )
        }
        None => Dual::new(start, half_spaces).solve()?,
    };
    Some(((1.0 - overlap).max(0.0).sqrt(), point))
}

/// In a box, the nearest distribution is `start` times one factor, clamped.
fn scale_into_box(start: &[f64], intervals: &[[f64; 2]]) -> Option<Vec<f64>> {
    let total = |end: usize| intervals.iter().map(|interval| interval[end]).sum::<f64>();
    if is_empty(intervals) || total(0) > 1.0 + TOLERANCE || total(1) < 1.0 - TOLERANCE {
        return None;
    }
    let scaled = |factor: f64| {
        start
            .iter()
            .zip(intervals)
            .map(move |(probability, [low, high])| (factor * probability).max(*low).min(*high))
    };
    // The sum is linear in the factor between the points at which an entry meets a bound.
    let probabilities = start
        .iter()
        .zip(intervals)
        .filter(|(probability, _)| **probability > 0.0);
    let mut breakpoints: Vec<f64> = probabilities
        .flat_map(|(probability, interval)| interval.map(|end| end / probability))
        .collect();
    breakpoints.sort_by(f64::total_cmp);
    let sum = |factor| scaled(factor).sum::<f64>();
    let factor = match breakpoints.partition_point(|&factor| sum(factor) < 1.0) {
        0 => 0.0,
        next if next == breakpoints.len() => breakpoints[next - 1],
        next => {
            let (a, b) = (breakpoints[next - 1], breakpoints[next]);
            a + (b - a) * (1.0 - sum(a)) / (sum(b) - sum(a))
        }
    };
    // The mass that no factor supplies goes to the entries that were zero.
    let mut missing = (1.0 - sum(factor)).max(0.0);
    let filled = scaled(factor)
        .zip(intervals)
        .map(|(probability, [_, high])| {
            let added = missing.min(high - probability);
            missing -= added;
            probability + added
        });
    Some(filled.collect())
}

/// The dual of maximising `Σ sqrt(p q)` over distributions `q` within half-spaces: minimise
/// `y[0] + Σ p / (4 c)`, where `c` is each state's row times the multipliers `y`.
struct Dual<'a> {
    start: &'a [f64],
    /// For each state: 1, then by how much it exceeds each half-space.
    rows: Vec<Vec<f64>>,
}

impl<'a> Dual<'a> {
    fn new(start: &'a [f64], half_spaces: &[&HalfSpace]) -> Self {
        let mut rows = vec![vec![1.0]; start.len()];
        for half_space in half_spaces {
            let size = half_space
                .normal
                .iter()
                .fold(f64::MIN_POSITIVE, |size, weight| {
                    size.max((weight - half_space.bound).abs())
                });
            rows.iter_mut()
                .zip(&half_space.normal)
                .for_each(|(row, weight)| row.push((weight - half_space.bound) / size));
        }
        Self { start, rows }
    }

    fn compute_dual_values(&self, multipliers: &[f64]) -> impl Iterator<Item = (f64, f64)> {
        self.start
            .iter()
            .zip(&self.rows)
            .map(move |(&probability, row)| (probability, dot(row, multipliers)))
    }

    /// With a logarithmic barrier of weight `barrier`; NaN outside the domain.
    fn compute_objective(&self, multipliers: &[f64], barrier: f64) -> f64 {
        let states: f64 = self
            .compute_dual_values(multipliers)
            .map(|(probability, dual_value)| {
                probability / (4.0 * dual_value) - barrier * dual_value.ln()
            })
            .sum();
        multipliers[0]
            + states
            + barrier
                * multipliers[1..]
                    .iter()
                    .map(|value| value - value.ln())
                    .sum::<f64>()
    }

    /// Newton's method, with a decreasing barrier. Returns the overlap and the distribution.
    fn solve(&self) -> Nearest {
        let mut multipliers = vec![1.0; self.rows[0].len()];
        multipliers[0] = multipliers.len() as f64;
        let barriers = [
            1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11, TOLERANCE,
        ];
        for barrier in barriers {
            for _ in 0..50 {
                let Some(next_multipliers) = self.take_newton_step(&multipliers, barrier) else {
                    break;
                };
                multipliers = next_multipliers;
                // An overlap is never negative, so the region is empty.
                if self.compute_objective(&multipliers, 0.0) < 0.0 {
                    return None;
                }
            }
        }
        let point = self
            .compute_dual_values(&multipliers)
            .map(|(probability, dual_value)| {
                probability / (4.0 * dual_value * dual_value) + TOLERANCE / dual_value
            });
        Some((self.compute_objective(&multipliers, 0.0), point.collect()))
    }

    fn take_newton_step(&self, multipliers: &[f64], barrier: f64) -> Option<Vec<f64>> {
        let mut hessian = SymmetricMatrix::zero(multipliers.len());
        let mut descent = vec![-1.0; multipliers.len()];
        for (index, value) in multipliers.iter().enumerate().skip(1) {
            descent[index] = barrier * (1.0 / value - 1.0);
            hessian.add_to_diagonal(index, barrier / (value * value));
        }
        for ((probability, dual_value), row) in
            self.compute_dual_values(multipliers).zip(&self.rows)
        {
            let mass = probability / (4.0 * dual_value * dual_value) + barrier / dual_value;
            descent
                .iter_mut()
                .zip(row)
                .for_each(|(slope, weight)| *slope += mass * weight);
            hessian.add_outer_product(
                row,
                (probability / (2.0 * dual_value) + barrier) / (dual_value * dual_value),
            );
        }
        let step = hessian.solve(&descent);
        if dot(&step, &descent) < 1e-3 * barrier {
            return None;
        }
        let previous_objective = self.compute_objective(multipliers, barrier);
        let lengths = std::iter::successors(Some(1.0), |length| Some(length / 2.0)).take(60);
        lengths
            .map(|length| {
                multipliers
                    .iter()
                    .zip(&step)
                    .map(|(value, step)| value + length * step)
                    .collect::<Vec<_>>()
            })
            .find(|moved| self.compute_objective(moved, barrier) < previous_objective)
    }
}

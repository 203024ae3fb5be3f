//! Constants that are tuned one by one: a sketch's holes, and the constants of `let` lines.
//!
//! Each moves along a hyperbolic sine, which is linear near its centre and logarithmic far from it.

use rand::RngExt;
use serde::{Deserialize, Serialize};
use treeforge_policy::{
    Addend, Field, Hole, Interface, Law, LetForm, Location, Owner, Range, Sum, Term, Tree,
};

use super::rng::{Rng, draw_log_uniform, draw_normal};
use super::sample::InputScales;
use super::skeleton::Skeleton;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scalar {
    location: Location,
    /// Its value in the law that it was listed for.
    pub value: f32,
    bounds: Range,
    centre: f64,
    /// The distance from the centre at which it turns logarithmic.
    scale: f64,
    /// A value or a magnitude that suits the inputs, for a hole without a guess.
    typical: Option<f64>,
}

impl Scalar {
    pub fn is_in_line(&self) -> bool {
        matches!(self.location.owner, Owner::Let(_))
    }

    /// Its value after a step of `distance`, where 1 is a large change.
    pub fn compute_moved(&self, distance: f64) -> f32 {
        let position = libm::asinh((f64::from(self.value) - self.centre) / self.scale);
        let moved = self.centre + self.scale * libm::sinh(position + distance);
        self.bounds.clamp(moved as f32)
    }

    /// How far a step of 1 moves it, were it linear.
    pub fn compute_slope(&self) -> f32 {
        libm::hypot(f64::from(self.value) - self.centre, self.scale) as f32
    }

    /// Sets it, within its bounds. [`repair_lines`] must follow.
    pub fn write(&self, law: &mut Law, value: f32) {
        if let Some(constant) = law.get_constant_mut(self.location) {
            *constant = self.bounds.clamp(value);
        }
    }

    /// A value for a new law: near a guess, within the bounds, or else over several decades.
    pub fn draw(&self, rng: &mut Rng) -> f32 {
        const DECADES: [f64; 2] = [0.003, 10.0];
        let Some(typical) = self.typical else {
            return self.compute_moved(0.7 * draw_normal(rng));
        };
        let Range { low, high } = self.bounds;
        let value = if self.location.field == Field::Alpha && low < 0.01 {
            draw_log_uniform(rng, [0.02 * f64::from(high), high.into()])
        } else if low > f32::MIN && high < f32::MAX {
            match low > 1e-6 * high && low > 0.0 {
                true => draw_log_uniform(rng, [low.into(), high.into()]),
                false => self.bounds.interpolate(rng.random()).into(),
            }
        } else if self.centre == 0.0 {
            // The sign that the sketch writes is the likelier one.
            let is_addend = matches!(self.location.field, Field::Addend { .. });
            let is_flipped = is_addend && rng.random_ratio(1, 4);
            let sign = f64::from(self.value.signum()) * if is_flipped { -1.0 } else { 1.0 };
            // A sum in a line is often meant to saturate.
            let factor = if self.is_in_line() && is_addend {
                10.0
            } else {
                1.0
            };
            sign * typical.abs() * factor * draw_log_uniform(rng, DECADES)
        } else {
            typical + self.scale * draw_normal(rng)
        };
        self.bounds.clamp(value as f32)
    }
}

/// Restores what moving the constants of `let` lines one by one can break.
pub fn repair_lines(law: &mut Law) {
    for line in &mut law.lets {
        match &mut line.form {
            LetForm::DwellSteps { max_steps } => *max_steps = max_steps.round(),
            LetForm::Accumulate { range, .. }
            | LetForm::Plain {
                range: Some(range), ..
            } if range.low > range.high => (range.low, range.high) = (range.high, range.low),
            _ => {}
        }
    }
}

/// The holes of the `skeleton`, and the constants of the other lines of `law`, except weights and
/// limits of ±1.
pub fn list_scalars(
    law: &Law,
    skeleton: Skeleton<'_>,
    scales: &InputScales,
    interface: &Interface,
) -> Vec<Scalar> {
    let mut holes = skeleton.list_holes(&law.tree);
    for (index, line) in law.lets.iter().enumerate().skip(skeleton.line_count()) {
        holes.extend(list_fields(&line.form).map(|(field, bounds)| Hole {
            location: Location {
                owner: Owner::Let(index),
                field,
            },
            has_guess: true,
            bounds,
        }));
    }
    if holes.is_empty() {
        return Vec::new();
    }
    let mut copy = law.clone();
    let create = |hole: &Hole| {
        let value = *copy.get_constant_mut(hole.location)?;
        let surroundings = Surroundings::new(law, hole.location, interface);
        Some(surroundings.create_scalar(hole, value, scales))
    };
    holes.iter().filter_map(create).collect()
}

fn list_fields(form: &LetForm) -> impl Iterator<Item = (Field, Range)> {
    let to_positive = |high| Range {
        low: f32::MIN_POSITIVE,
        high,
    };
    let addends = form.sum().into_iter().flat_map(|sum| &sum.0).enumerate();
    let addends = addends
        .filter(|(_, addend)| !matches!(addend, Addend::Term(term) if term.weight.abs() == 1.0))
        .map(|(index, _)| (Field::Addend { output: 0, index }, Range::ALL));
    let others = match form {
        LetForm::Plain { range, .. } if *range == Some(Range::around(0.0, 1.0)) => Vec::new(),
        LetForm::Plain { range: Some(_), .. } | LetForm::Accumulate { .. } => vec![
            (Field::Low, Range::ALL),
            (Field::High, Range::ALL),
            (Field::MaxIncrement, to_positive(f32::MAX)),
        ],
        LetForm::Lowpass { .. } => vec![(Field::Alpha, to_positive(1.0))],
        LetForm::DwellSteps { .. } => {
            let (low, high) = (1.0, treeforge_policy::MAX_DWELL_STEPS);
            vec![(Field::High, Range { low, high })]
        }
        _ => Vec::new(),
    };
    addends.chain(others)
}

/// The sum that a constant belongs to, and the range in which that sum matters.
struct Surroundings {
    addends: Vec<Addend>,
    range: Option<Range>,
    is_accumulated: bool,
}

impl Surroundings {
    fn new(law: &Law, Location { owner, field }: Location, interface: &Interface) -> Self {
        let to_addends = |sum: Option<&Sum>| sum.map_or_else(Vec::new, |sum| sum.0.clone());
        let (addends, range, is_accumulated) = match (owner, field) {
            (Owner::Let(line), _) => {
                let form = &law.lets[line].form;
                let is_accumulated = matches!(form, LetForm::Accumulate { .. });
                (
                    to_addends(form.sum()),
                    form.declared_range(),
                    is_accumulated,
                )
            }
            (Owner::Node(node), _) => match (law.tree.nodes().nth(node), field) {
                (Some(Tree::Leaf(leaf)), Field::Addend { output, .. }) => {
                    let range = interface.controls.outputs()[output].range.to_search_range();
                    (to_addends(leaf.sums().get(output)), Some(range), false)
                }
                (Some(Tree::Split(split)), _) => {
                    let terms = split.condition.terms.iter().copied();
                    (terms.map(Addend::Term).collect(), None, false)
                }
                _ => (Vec::new(), None, false),
            },
        };
        Self {
            addends,
            range,
            is_accumulated,
        }
    }

    fn create_scalar(&self, hole: &Hole, value: f32, scales: &InputScales) -> Scalar {
        /// About the steps that an accumulator takes to cross its range.
        const ACCUMULATED_STEPS: f32 = 50.0;
        let get_magnitude =
            |input: usize| libm::hypotf(scales.means[input], scales.deviations[input]);
        let terms = || {
            self.addends.iter().filter_map(|addend| match *addend {
                Addend::Term(term) => Some(term),
                Addend::Constant(_) => None,
            })
        };
        let find_max = |measure: &dyn Fn(Term) -> f32| terms().map(measure).reduce(f32::max);
        let deviation = find_max(&|term| scales.term_deviation(term)).unwrap_or(1.0);
        let magnitude = find_max(&|term| term.weight.abs() * get_magnitude(term.input));
        let steps = if self.is_accumulated {
            ACCUMULATED_STEPS
        } else {
            1.0
        };
        let span = self.range.map(|range| range.half_width() / steps);
        let mean: f32 = terms().map(|term| term.evaluate(&scales.means)).sum();

        // A centre of 0 makes it a gain, and one at its own value an offset.
        let as_gain = |typical: f32| (0.0, (0.2 * value.abs()).max(1e-3 * typical), typical);
        let as_offset = |unit: f32, typical| (value + f32::MIN_POSITIVE, 0.5 * unit, typical);
        let as_positive = |typical| (0.0, 1e-3 * value.abs(), typical);
        let (centre, scale, typical) = match hole.location.field {
            Field::Addend { index, .. } => match self.addends[index] {
                Addend::Term(term) => {
                    as_gain(span.or(magnitude).unwrap_or(1.0) / get_magnitude(term.input))
                }
                Addend::Constant(_) => {
                    let middle = self.range.filter(|_| !self.is_accumulated);
                    let typical = middle.map_or(-mean, |range| range.interpolate(0.5));
                    as_offset(span.map_or(deviation, |span| 0.3 * span), typical)
                }
            },
            Field::Threshold => as_offset(deviation, mean),
            Field::Alpha | Field::MaxIncrement => as_positive(deviation),
            Field::Low | Field::High => match self.range {
                Some(range) if range.low > 0.0 || range.high < 0.0 || value == 0.0 => {
                    as_offset(range.half_width(), mean)
                }
                _ => as_positive(magnitude.map_or(ACCUMULATED_STEPS, |sum| sum * steps)),
            },
        };
        let scale = scale.min(0.5 * hole.bounds.half_width());
        Scalar {
            location: hole.location,
            value,
            bounds: hole.bounds,
            centre: centre.into(),
            scale: if scale.is_normal() { scale.into() } else { 1.0 },
            typical: (!hole.has_guess).then_some(typical.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use treeforge_policy::Sketch;

    use super::super::fixtures::create_sample;
    use super::super::rng::create_rng;
    use super::*;

    #[test]
    fn any_moves_and_draws_leave_a_valid_law_within_the_bounds() {
        let text = "inputs x outputs u in [0, 1]
            let a = accumulate(?*x + ?, ?) in [?, ?(-3, 5)]  let b = lowpass(a, ?)
            if b > ?(2, 3) { u = ?(0)*a } else { u = ?(-1, 0)*b + ? }";
        let sketch = Sketch::parse(text, "").unwrap();
        let (policy, rng) = (&sketch.policy, &mut create_rng(0, 0));
        let rows = (0..9).map(|row| vec![row as f32; 3]);
        let scales = create_sample(rows, &policy.tree_interface()).scales;
        let mut law = policy.to_law();
        for round in 0..300 {
            let skeleton = Skeleton(Some(&sketch));
            for scalar in list_scalars(&law, skeleton, &scales, &policy.interface) {
                let moved = scalar.compute_moved(40.0 * draw_normal(rng));
                scalar.write(&mut law, [moved, scalar.draw(rng)][round % 2]);
            }
            repair_lines(&mut law);
            policy.with_law(law.clone()).validate().unwrap();
            for hole in &sketch.holes {
                let value = *law.get_constant_mut(hole.location).unwrap();
                assert_eq!(hole.bounds.clamp(value), value, "{hole:?}");
            }
        }
    }
}

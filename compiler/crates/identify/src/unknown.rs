//! One value to fit, and the coordinate in which the optimizer moves it.

use treeforge_envs::Noise;
use treeforge_equations::{Draw, Parameter};

/// The nominal width of an unbounded coordinate: about four decades.
const UNBOUNDED_WIDTH: f64 = 10.0;
/// The standard deviation of a `?`'s prior in widths. It only breaks ties.
const PRIOR_WIDTHS: f64 = 3.0;
/// Bounds of one sign are searched logarithmically if their ratio exceeds this.
const MIN_LOGARITHMIC_RATIO: f64 = 4.0;

/// How the search samples an unknown.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sampler {
    /// Uniformly in the value, or in its logarithm.
    Bounded,
    NearGuess,
    Unbounded,
    /// From the plant's own distribution, or at its mean.
    Draw,
}

#[derive(Clone, Debug)]
pub(crate) struct Unknown {
    /// Its column in the template's pool.
    pub column: usize,
    /// The bounds of the coordinate.
    pub low: f64,
    pub high: f64,
    /// The coordinate's value without data, and the precision of a Gaussian prior around it.
    pub center: f64,
    pub prior_precision: f64,
    /// The span of plausible coordinates.
    pub width: f64,
    /// The value is `scale * sinh(coordinate)`, which is logarithmic above `scale` and still
    /// crosses zero. Without a scale it is the coordinate.
    scale: Option<f64>,
    sampler: Sampler,
}

impl Unknown {
    pub fn from_parameter(column: usize, parameter: &Parameter) -> Self {
        let (sampler, scale, [low, high], center) = match (parameter.bounds, parameter.guess) {
            (Some(bounds), _) => {
                let ends = [bounds.low, bounds.high].map(f64::from);
                let (near, far) = (
                    ends[0].abs().min(ends[1].abs()),
                    ends[0].abs().max(ends[1].abs()),
                );
                let is_wide = ends[0] * ends[1] >= 0.0 && far > MIN_LOGARITHMIC_RATIO * near;
                let scale = is_wide.then_some(if near > 0.0 { near } else { far / 100.0 });
                (
                    Sampler::Bounded,
                    scale,
                    ends,
                    f64::midpoint(ends[0], ends[1]),
                )
            }
            (None, Some(guess)) if guess != 0.0 => {
                let guess = f64::from(guess);
                (
                    Sampler::NearGuess,
                    Some(guess.abs() / 4.0),
                    [-1e30, 1e30],
                    guess,
                )
            }
            (None, guess) => (
                Sampler::Unbounded,
                Some(1.0),
                [-1e30, 1e30],
                guess.map_or(1.0, f64::from),
            ),
        };
        let [low, high, center] = [low, high, center].map(|value| compute_coordinate(scale, value));
        let width = if sampler == Sampler::Bounded {
            high - low
        } else {
            UNBOUNDED_WIDTH
        };
        let prior_precision = 1.0 / (PRIOR_WIDTHS * width * PRIOR_WIDTHS * width);
        Self {
            column,
            low,
            high,
            center,
            prior_precision,
            width,
            scale,
            sampler,
        }
    }

    /// The standard sample of `draw`, which may leave the range of a `uniform` unless `is_bounded`.
    pub fn from_draw(column: usize, draw: &Draw, is_bounded: bool) -> Self {
        let (center, prior_precision, width) = if draw.is_uniform {
            (0.5, 12.0, 1.0)
        } else {
            (0.0, 1.0, 12.0)
        };
        let radius = if is_bounded { width / 2.0 } else { 1e30 };
        Self {
            column,
            low: center - radius,
            high: center + radius,
            center,
            prior_precision,
            width,
            scale: None,
            sampler: Sampler::Draw,
        }
    }

    pub fn clamp(&self, coordinate: f64) -> f64 {
        coordinate.clamp(self.low, self.high)
    }

    pub fn compute_value(&self, coordinate: f64) -> f64 {
        self.scale
            .map_or(coordinate, |scale| scale * libm::sinh(coordinate))
    }

    pub fn compute_coordinate(&self, value: f64) -> f64 {
        compute_coordinate(self.scale, value)
    }

    /// The derivative of the value by the coordinate.
    pub fn compute_slope(&self, coordinate: f64) -> f64 {
        self.scale
            .map_or(1.0, |scale| scale * libm::cosh(coordinate))
    }

    /// The change of the coordinate beyond which a linearization says little.
    pub fn get_linear_radius(&self) -> f64 {
        (self.width / 4.0).min(self.scale.map_or(f64::INFINITY, |_| 0.5))
    }

    /// A random coordinate to start from.
    pub fn sample_coordinate(&self, rng: &mut Noise<f32>) -> f64 {
        let [choice, fraction] = [rng.uniform(), rng.uniform()].map(f64::from);
        let sample_decades = |count: f64| libm::exp10(count * (2.0 * fraction - 1.0));
        let (low, high) = (self.compute_value(self.low), self.compute_value(self.high));
        let value = match self.sampler {
            Sampler::Bounded if choice < 0.4 => low + fraction * (high - low),
            Sampler::Bounded if choice < 0.7 && low < 0.0 && high > 0.0 => {
                (if choice < 0.55 { low } else { high }) * libm::exp10(-4.0 * fraction)
            }
            Sampler::Bounded if choice < 0.6 && low * high == 0.0 => {
                (low + high) * libm::exp10(-6.0 * fraction)
            }
            Sampler::Bounded => return self.low + fraction * self.width,
            Sampler::NearGuess => self.compute_value(self.center) * sample_decades(2.0 * choice),
            Sampler::Unbounded if choice < 0.2 => -sample_decades(3.0),
            Sampler::Unbounded => sample_decades(5.0 * choice),
            Sampler::Draw if choice < 0.5 => self.center,
            Sampler::Draw => self.center + (fraction - 0.5) * self.width.min(4.0),
        };
        self.clamp(self.compute_coordinate(value))
    }
}

fn compute_coordinate(scale: Option<f64>, value: f64) -> f64 {
    scale.map_or(value, |scale| libm::asinh(value / scale))
}

//! The step responses of a signal to its set point.

/// A set point that changes sooner is moving, and has no step response.
pub(super) const MIN_HOLD_STEPS: usize = 10;
/// The default half-width of the settling band, as a fraction of the median step.
pub(super) const BAND_FRACTION: f64 = 0.05;

/// A signal and its set point in one episode.
pub(super) struct Series {
    /// `(signal, set point)` before each step.
    pub samples: Vec<(f64, f64)>,
    pub terminated: bool,
}

/// The steps during which the set point has one value.
#[derive(Clone, Copy)]
pub(super) struct Response<'a> {
    samples: &'a [(f64, f64)],
    ends_in_termination: bool,
}

impl Series {
    pub fn iter_responses(&self) -> impl Iterator<Item = Response<'_>> {
        let mut remaining_count = self.samples.len();
        let responses = self
            .samples
            .chunk_by(|a, b| a.1 == b.1)
            .map(move |samples| {
                remaining_count -= samples.len();
                Response {
                    samples,
                    ends_in_termination: self.terminated && remaining_count == 0,
                }
            });
        responses.filter(|response| response.samples.len() >= MIN_HOLD_STEPS)
    }
}

impl Response<'_> {
    fn iter_errors(self) -> impl DoubleEndedIterator<Item = f64> + ExactSizeIterator {
        self.samples
            .iter()
            .map(|(signal, setpoint)| signal - setpoint)
    }

    pub fn step_count(self) -> usize {
        self.samples.len()
    }

    /// The set point less the first value of the signal.
    pub fn step_size(self) -> f64 {
        self.samples[0].1 - self.samples[0].0
    }

    /// How far the signal passes the set point, in the direction of the step.
    pub fn compute_overshoot(self) -> f64 {
        let direction = self.step_size().signum();
        self.iter_errors()
            .fold(0.0, |overshoot, error| overshoot.max(direction * error))
    }

    /// The magnitude of the mean error over the last quarter.
    pub fn compute_steady_error(self) -> f64 {
        let count = self.step_count() / 4;
        (self.iter_errors().rev().take(count).sum::<f64>() / count as f64).abs()
    }

    /// The steps after which the error stays within ±`band`. That must cover the last tenth, which an
    /// oscillation does not do by chance.
    pub fn find_settling_steps(self, band: f64) -> Option<usize> {
        let settled_count = self
            .iter_errors()
            .rev()
            .take_while(|error| error.abs() <= band)
            .count();
        let is_settled = 10 * settled_count >= self.step_count() && !self.ends_in_termination;
        is_settled.then(|| self.step_count() - settled_count)
    }
}

/// The median and the maximum of `values`.
pub(super) fn find_median_and_max(values: impl Iterator<Item = f64>) -> Option<(f64, f64)> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    Some((*values.get(values.len() / 2)?, *values.last()?))
}

/// The median of `measure` over the responses in `series`.
pub(super) fn compute_median(series: &[Series], measure: fn(Response<'_>) -> f64) -> Option<f64> {
    let responses = series.iter().flat_map(Series::iter_responses);
    Some(find_median_and_max(responses.map(measure))?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_series(compute_signal: impl Fn(f64) -> f64, setpoint: f64) -> Series {
        Series {
            samples: (0..4000)
                .map(|step| (compute_signal(0.01 * f64::from(step)), setpoint))
                .collect(),
            terminated: false,
        }
    }

    #[test]
    fn textbook_responses_have_their_textbook_figures() {
        let (damping, frequency) = (0.3_f64, 0.91_f64.sqrt());
        let decay = |time: f64| {
            (-damping * time).exp() * (frequency * time + damping.acos()).sin() / frequency
        };
        let falling = build_series(|time| 5.0 + 2.0 * decay(time), 5.0);
        let overshoot = falling.iter_responses().next().unwrap().compute_overshoot();
        let expected = 2.0 * (-std::f64::consts::PI * damping / frequency).exp();
        assert!((overshoot - expected).abs() < 1e-4, "{overshoot}");

        let mut lag = build_series(|time| 0.98 * (1.0 - (-time).exp()), 1.0);
        let response = lag.iter_responses().next().unwrap();
        assert_eq!(response.compute_overshoot(), 0.0);
        assert!((response.compute_steady_error() - 0.02).abs() < 1e-9);
        // The error 0.02 + 0.98 exp(-t) is 0.05 at t = ln(0.98 / 0.03) = 3.486.
        assert_eq!(response.find_settling_steps(0.05), Some(349));
        assert_eq!(response.find_settling_steps(0.01), None);
        lag.terminated = true;
        assert_eq!(
            lag.iter_responses()
                .next()
                .unwrap()
                .find_settling_steps(0.05),
            None
        );
    }
}

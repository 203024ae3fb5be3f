//! Conversion between a quantity and its fixed-point integer.

/// The integer `n` stands for `offset + n * step`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    /// The quantity that 0 stands for.
    pub offset: f32,
    /// Positive. It is a power of two unless the user chose it.
    pub step: f32,
}

impl Scale {
    /// The finest scale on which an `i16` covers `low` to `high`. The offset is zero if the range
    /// contains zero, and otherwise the midpoint of the range.
    #[must_use]
    pub const fn covering(low: f32, high: f32) -> Self {
        let contains_zero = low <= 0.0 && high >= 0.0;
        let offset = if contains_zero {
            0.0
        } else {
            low / 2.0 + high / 2.0
        };
        let max_deviation = (high - offset).max(offset - low);
        // A range of one value does not determine the step, but thresholds near it need one.
        let max_deviation = if max_deviation > 0.0 {
            max_deviation
        } else {
            offset.abs().max(1.0)
        };
        let mut step = f32::MIN_POSITIVE;
        while step * (i16::MAX as f32) < max_deviation {
            step *= 2.0;
        }
        Self { offset, step }
    }

    /// The nearest integer, saturated to `i16`. NaN gives 0.
    #[must_use]
    pub const fn quantize(self, value: f32) -> i16 {
        let steps = (value - self.offset) * (1.0 / self.step);
        (steps + 0.5_f32.copysign(steps)) as i16
    }

    /// The quantity that `integer` stands for.
    #[must_use]
    pub const fn dequantize(self, integer: i16) -> f32 {
        integer as f32 * self.step + self.offset
    }
}

#[cfg(test)]
mod tests {
    use super::Scale;

    #[test]
    fn range_spans_at_least_a_quarter_of_i16_and_extreme_values_saturate() {
        for (low, high) in [(-1.2, 0.6), (0.0, 1.0), (1000.0, 1001.0), (-9e20, -1e20)] {
            let scale = Scale::covering(low, high);
            let span = i32::from(scale.quantize(high)) - i32::from(scale.quantize(low));
            assert!(span >= 1 << 14, "{low} to {high} spans {span}");
            for end in [low, high] {
                assert!((scale.dequantize(scale.quantize(end)) - end).abs() <= scale.step);
            }
            let extremes = [f32::MIN, f32::INFINITY, f32::NAN].map(|value| scale.quantize(value));
            assert_eq!(extremes, [i16::MIN, i16::MAX, 0]);
        }
    }
}

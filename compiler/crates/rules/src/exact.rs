//! Exact rational numbers, and their decimal forms.

use dashu_int::UBig;
pub(super) use dashu_ratio::RBig as Exact;

/// The shortest decimal that parses to `value`: the number in the file, if it had up to 15 digits.
pub(super) fn from_shortest_decimal(value: f64) -> Exact {
    parse_decimal(&format!("{value:e}")).unwrap_or_default()
}

/// The exact value of a finite float.
pub(super) fn from_float(value: impl Into<f64>) -> Exact {
    Exact::try_from(value.into()).unwrap_or_default()
}

/// Parses a decimal number, unless its mantissa exceeds 1,000 characters or its exponent ±400.
pub(super) fn parse_decimal(text: &str) -> Option<Exact> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = exponent
        .parse::<isize>()
        .ok()
        .filter(|exponent| (-400..=400).contains(exponent))?;
    let (integer_part, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if mantissa.len() > 1000 {
        return None;
    }
    let digits: dashu_int::IBig = [integer_part, fraction].concat().parse().ok()?;
    Some(Exact::from(digits) * power_of_ten(exponent - fraction.len() as isize))
}

pub(super) fn power_of_ten(exponent: isize) -> Exact {
    Exact::from(10).pow(exponent)
}

/// The nearest `f64`.
pub(super) fn to_nearest_f64(value: &Exact) -> f64 {
    value.to_f64().value()
}

pub(super) fn dot(left: &[Exact], right: &[Exact]) -> Exact {
    let products = left
        .iter()
        .zip(right)
        .filter(|(a, b)| !a.is_zero() && !b.is_zero());
    products.fold(Exact::ZERO, |sum, (a, b)| sum + a * b)
}

/// `target += factor * source`
pub(super) fn add_scaled(target: &mut [Exact], factor: &Exact, source: &[Exact]) {
    for (entry, addend) in target
        .iter_mut()
        .zip(source)
        .filter(|(_, addend)| !addend.is_zero())
    {
        *entry += factor * addend;
    }
}

/// The number of decimal places that `value` needs, and the smallest factor that gives it a finite
/// decimal form.
pub(super) fn compute_decimal_places_and_factor(value: &Exact) -> (usize, UBig) {
    let mut factor = value.denominator().clone();
    let [twos, fives] = [2_u8, 5].map(|prime| {
        let mut count = 0;
        while &factor % prime == 0 {
            factor /= prime;
            count += 1;
        }
        count
    });
    (twos.max(fives), factor)
}

/// The decimal places at which `value` has `digits` significant ones.
pub(super) fn compute_decimal_places(value: &Exact, digits: isize) -> isize {
    let magnitude = to_nearest_f64(value).abs();
    digits
        - 1
        - if magnitude.is_normal() {
            magnitude.log10().floor() as isize
        } else {
            0
        }
}

/// Every digit of a number that has a decimal form.
pub(super) fn format_decimal(value: &Exact) -> String {
    let places = compute_decimal_places_and_factor(value).0;
    let scaled = (value * power_of_ten(places as isize)).round().to_string();
    let (sign, digits) = scaled.split_at(usize::from(scaled.starts_with('-')));
    let digits = format!("{digits:0>width$}", width = places + 1);
    match digits.split_at(digits.len() - places) {
        (integer_part, "") => format!("{sign}{integer_part}"),
        (integer_part, fraction) => format!("{sign}{integer_part}.{fraction}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn decimals_are_exact() {
        assert_eq!(
            from_shortest_decimal(0.1) + from_shortest_decimal(0.2),
            from_shortest_decimal(0.3)
        );
        assert_eq!(
            format_decimal(&parse_decimal("-.0250E+1").unwrap()),
            "-0.25"
        );
        assert_eq!(parse_decimal("1e999999999"), None);
    }

    proptest! {
        #![proptest_config(crate::formula::build_seeded_config(256))]
        #[test]
        fn float_round_trips_through_decimal_text(value in proptest::num::f64::NORMAL) {
            prop_assert_eq!(format_decimal(&from_shortest_decimal(value)).parse::<f64>().unwrap(), value);
            prop_assert_eq!(to_nearest_f64(&from_shortest_decimal(value)), value);
        }
    }
}

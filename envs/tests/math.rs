//! `math` against the standard library's and libm's `f64` functions.

use treeforge_envs::{Draws, math};

/// Special values with both signs, and the neighbours of each.
fn list_edge_cases() -> Vec<f32> {
    let magnitudes = [
        0.0,
        1e-40,
        f32::MIN_POSITIVE,
        0.5,
        1.0,
        2.0,
        3.0,
        88.722_84,
        103.9,
        6400.0,
        8_388_609.0,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    let neighbours = magnitudes
        .into_iter()
        .flat_map(|x| [x.next_down(), x, x.next_up()]);
    neighbours.flat_map(|x| [x, -x]).collect()
}

/// The error in units of the last place. It is infinite for a wrong special value.
fn compute_ulp_error(actual: f32, expected: f64) -> f64 {
    let rounded = expected as f32;
    if actual.to_bits() == rounded.to_bits() || actual.is_nan() && rounded.is_nan() {
        return 0.0;
    }
    if expected == 0.0 || !expected.is_finite() || actual.is_nan() {
        return f64::INFINITY;
    }
    let magnitude = rounded.abs().min(f32::MAX.next_down());
    let saturate = |x: f64| x.clamp(f32::MIN.into(), f32::MAX.into());
    (saturate(actual.into()) - saturate(expected)).abs()
        / f64::from(magnitude.next_up() - magnitude)
}

#[test]
fn unary_functions_are_accurate_over_the_whole_range() {
    type Case = (&'static str, fn(f32) -> f32, fn(f64) -> f64, f64);
    let cases: [Case; 15] = [
        ("floor", math::floor, f64::floor, 0.0),
        ("ceil", math::ceil, f64::ceil, 0.0),
        ("trunc", math::trunc, f64::trunc, 0.0),
        ("exp", math::exp, f64::exp, 4.0),
        ("expm1", math::expm1, f64::exp_m1, 4.0),
        ("log", math::log, f64::ln, 4.0),
        ("log1p", math::log1p, f64::ln_1p, 4.0),
        ("tanh", math::tanh, f64::tanh, 4.0),
        ("erf", math::erf, libm::erf, 4.0),
        ("sin", math::sin, f64::sin, 4.0),
        ("cos", math::cos, f64::cos, 4.0),
        ("tan", math::tan, f64::tan, 4.0),
        ("asin", math::asin, f64::asin, 4.0),
        ("acos", math::acos, f64::acos, 4.0),
        ("atan", math::atan, f64::atan, 4.0),
    ];
    let mut arguments = list_edge_cases();
    arguments.extend((0..u32::MAX).step_by(20_011).map(f32::from_bits));
    arguments.extend((-50_000..50_000).map(|step| step as f32 * 1.001e-4));
    // The angle reduction cancels most bits next to these.
    arguments.extend((1..4200).map(|n| (f64::from(n) * std::f64::consts::FRAC_PI_2) as f32));
    for (name, function, reference, tolerance) in cases {
        for &x in &arguments {
            let error = compute_ulp_error(function(x), reference(x.into()));
            assert!(error <= tolerance, "{name}({x:e}): {error} ulp");
        }
    }
}

#[test]
fn binary_functions_are_accurate_over_the_whole_range() {
    type Case = (&'static str, fn(f32, f32) -> f32, fn(f64, f64) -> f64, f64);
    let python_modulo = |a: f64, b: f64| match a % b {
        0.0 => 0.0_f64.copysign(b),
        remainder if (remainder < 0.0) == (b < 0.0) => remainder,
        remainder => f64::from(remainder as f32 + b as f32),
    };
    let cases: [Case; 4] = [
        ("remainder", math::remainder, |a, b| a % b, 0.0),
        ("modulo", math::modulo, python_modulo, 0.0),
        ("atan2", math::atan2, f64::atan2, 4.0),
        ("pow", math::pow, f64::powf, 8.0),
    ];
    let edge_cases = list_edge_cases();
    let mut pairs: Vec<(f32, f32)> = (edge_cases.iter())
        .flat_map(|&a| edge_cases.iter().map(move |&b| (a, b)))
        .collect();
    let mut draws = Draws::new(0);
    for _ in 0..100_000 {
        let arbitrary = f32::from_bits(draws.bits() as u32);
        let small = draws.uniform(-2.0, 2.0) as f32;
        let logarithm = draws.uniform(-105.0, 90.0) as f32;
        pairs.extend([
            (arbitrary, f32::from_bits(draws.bits() as u32)),
            (arbitrary, logarithm / arbitrary.abs().ln()),
            (small, logarithm / small.abs().ln()),
            (small, logarithm.round()),
            (small * draws.uniform(0.0, 5000.0) as f32, small),
            (small * logarithm.round(), small),
        ]);
    }
    for (name, function, reference, tolerance) in cases {
        for &(a, b) in &pairs {
            let error = compute_ulp_error(function(a, b), reference(a.into(), b.into()));
            assert!(error <= tolerance, "{name}({a:e}, {b:e}): {error} ulp");
        }
    }
}

#[test]
fn interpolation_is_linear_between_the_points_and_constant_beyond_them() {
    let interpolate = |x: f32| math::interpolate(x, &[0.0, 1.0, 3.0], &[10.0, 20.0, 0.0]);
    let arguments = [f32::NEG_INFINITY, 0.0, 0.25, 1.0, 2.5, 3.0, 4.0];
    assert_eq!(
        arguments.map(interpolate),
        [10.0, 10.0, 12.5, 20.0, 5.0, 0.0, 0.0]
    );
    assert!(interpolate(f32::NAN).is_nan());
}

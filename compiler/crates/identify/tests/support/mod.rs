//! Synthetic logs from closed-form solutions, which share no code with the plant's integrator.
#![allow(dead_code, reason = "each test file uses a part")]

use std::fmt::Write;

use treeforge_envs::Noise;
use treeforge_identify::{Estimate, Identification, LogSource, Settings, identify};
use treeforge_policy::Result;

/// A first-order lag, whose true values are in [`HEATER_VALUES`].
pub const HEATER: &str = "period 2
outputs duty in [0, 1]
param gain = ?(1, 500)     # K at full duty
param tau = ?(5, 1000)
param ambient = ?(0, 40)
state x = ambient
input temp = x + normal(0, 0.1)
der x = (gain*duty + ambient - x) / tau
";
pub const HEATER_VALUES: [(&str, f64); 3] = [("gain", 60.0), ("tau", 45.0), ("ambient", 21.0)];

pub fn try_fit(plant: &str, logs: &[&str], settings: &Settings) -> Result<Identification> {
    let sources = (logs.iter().enumerate()).map(|(index, log)| LogSource {
        origin: format!("log{index}.csv").into(),
        reader: Box::new(log.as_bytes()),
    });
    identify(plant, "test.plant", sources.collect(), settings)
}

#[track_caller]
pub fn fit(plant: &str, logs: &[&str]) -> Identification {
    try_fit(plant, logs, &Settings::default()).unwrap_or_else(|error| panic!("{error}"))
}

pub fn get_estimate<'a>(fit: &'a Identification, name: &str) -> &'a Estimate {
    (fit.parameters.iter().find(|estimate| estimate.name == name)).unwrap()
}

#[track_caller]
pub fn assert_recovered(fit: &Identification, expected_values: &[(&str, f64)], tolerance: f64) {
    for &(name, expected) in expected_values {
        let actual = f64::from(get_estimate(fit, name).value);
        assert!(
            (actual / expected - 1.0).abs() < tolerance,
            "{name}: {actual}, expected {expected}\n{:#?}\n{:#?}",
            fit.parameters,
            fit.warnings
        );
    }
}

#[track_caller]
pub fn assert_warns(fit: &Identification, fragment: &str) {
    assert!(
        fit.warnings
            .iter()
            .any(|warning| warning.contains(fragment)),
        "{fragment}: {:#?}",
        fit.warnings
    );
}

/// A duty that changes every 13 rows.
pub fn compute_duty(row: usize) -> f64 {
    [0.0, 0.8, 0.8, 0.3, 1.0, 0.0, 0.5][row / 13 % 7]
}

/// The time, duty and exact temperature of the heater at each of the `times`.
pub fn simulate_heater(times: impl IntoIterator<Item = f64>, initial_temp: f64) -> Vec<[f64; 3]> {
    let [(_, gain), (_, tau), (_, ambient)] = HEATER_VALUES;
    let mut rows: Vec<[f64; 3]> = Vec::new();
    for time in times {
        let temp = rows
            .last()
            .map_or(initial_temp, |&[previous_time, duty, temp]| {
                let target = ambient + gain * duty;
                target + (temp - target) * ((previous_time - time) / tau).exp()
            });
        rows.push([time, compute_duty(rows.len()), temp]);
    }
    rows
}

pub fn list_times(count: u32, interval: f64) -> impl Iterator<Item = f64> {
    (0..count).map(move |row| f64::from(row) * interval)
}

/// Stationary first-order autoregressive noise.
pub fn generate_noise(seed: u64, deviation: f64, correlation: f64) -> impl Iterator<Item = f64> {
    let mut rng = Noise::<f32>::new(seed);
    let mut value = f64::from(rng.gaussian());
    std::iter::repeat_with(move || {
        value = correlation * value
            + (1.0 - correlation * correlation).sqrt() * f64::from(rng.gaussian());
        deviation * value
    })
}

pub fn format_log<const N: usize>(header: &str, rows: &[[f64; N]]) -> String {
    let mut log = format!("{header}\n");
    for row in rows {
        writeln!(log, "{}", row.map(|value| value.to_string()).join(",")).unwrap();
    }
    log
}

//! True values are recovered from synthetic logs, with uncertainties that cover them.

mod support;

use support::*;
use treeforge_envs::Noise;
use treeforge_identify::Status;

fn format_noisy_log(noise: impl Iterator<Item = f64>) -> String {
    let mut rows = simulate_heater(list_times(300, 2.0), 21.0);
    rows.iter_mut()
        .zip(noise)
        .for_each(|(row, noise)| row[2] += noise);
    format_log("time,duty,temp", &rows)
}

#[test]
fn intervals_cover_the_truth_under_white_and_correlated_noise() {
    const SEED_COUNT: u64 = 40;
    for (white, drift, correlation) in [(0.3, 0.0, 0.0), (0.0, 0.3, 0.9), (0.2, 0.2, 0.97)] {
        let mut scores = Vec::new();
        for seed in 0..SEED_COUNT {
            let noise = generate_noise(seed, white, 0.0).zip(generate_noise(
                1000 + seed,
                drift,
                correlation,
            ));
            let fit = fit(HEATER, &[&format_noisy_log(noise.map(|(a, b)| a + b))]);
            for (name, expected) in HEATER_VALUES {
                let estimate = get_estimate(&fit, name);
                scores.push(
                    (f64::from(estimate.value) - expected) / estimate.standard_error.unwrap(),
                );
            }
        }
        let count = scores.len() as f64;
        let coverage = scores.iter().filter(|score| score.abs() < 1.96).count() as f64 / count;
        let spread = (scores.iter().map(|score| score * score).sum::<f64>() / count).sqrt();
        println!("correlation {correlation}: coverage {coverage:.3}, RMS score {spread:.2}");
        assert!(coverage > 0.9 && (0.6..1.2).contains(&spread));
    }
}

#[test]
fn every_form_of_unknown_finds_the_optimum() {
    let log = format_noisy_log(generate_noise(0, 0.05, 0.0));
    for [gain, tau, ambient] in [
        ["?"; 3],
        ["?(2)", "?(2000)", "?(0)"],
        ["?(-1e4, 1e4)", "?(0, 1e6)", "?(-273, 1000)"],
    ] {
        let plant = HEATER
            .replace("?(1, 500)", gain)
            .replace("?(5, 1000)", tau)
            .replace("?(0, 40)", ambient);
        let fit = fit(&plant, &[&log]);
        assert_recovered(&fit, &HEATER_VALUES, 0.005);
        assert_eq!(fit.warnings, [""; 0]);
    }
}

#[test]
fn a_lightly_damped_oscillator_is_found_among_its_local_minima() {
    let plant = "period 0.01  substeps 2  outputs force in [0, 1]
        param omega = ?(0.5, 100)  param zeta = ?(0, 1)  param gain = ?(0.001, 1000)
        state x = 0  state v = 0  input position = x
        der x = v  der v = omega^2*(gain*force - x) - 2*zeta*omega*v";
    for (seed, omega) in [(0, 3.0), (1, 17.0), (2, 61.0)] {
        let (zeta, gain) = (0.01, 0.04);
        let damped = omega * f64::sqrt(1.0 - zeta * zeta);
        let rows: Vec<_> = (list_times(1500, 0.01).zip(generate_noise(seed, 0.002, 0.0)))
            .map(|(time, noise)| {
                let wave = (damped * time).cos() + zeta * omega / damped * (damped * time).sin();
                [
                    time,
                    1.0,
                    gain * (1.0 - (-zeta * omega * time).exp() * wave) + noise,
                ]
            })
            .collect();
        let fit = fit(plant, &[&format_log("t,force,position", &rows)]);
        assert_recovered(
            &fit,
            &[("omega", omega), ("zeta", zeta), ("gain", gain)],
            0.04,
        );
    }
}

#[test]
fn a_dead_time_is_found_at_the_plants_rate_and_a_faster_one() {
    let plant = format!("{HEATER}param dead_time = ?(0, 100)")
        .replace("gain*duty", "gain*delay(duty, dead_time/period)");
    for (interval, delay_rows) in [(2.0, 17), (0.5, 27)] {
        let exact = simulate_heater(list_times(400, interval), 21.0);
        let rows: Vec<_> = (0..exact.len())
            .map(|row| {
                [
                    exact[row][0],
                    exact[row][1],
                    exact[row.saturating_sub(delay_rows)][2],
                ]
            })
            .collect();
        let fit = fit(&plant, &[&format_log("time,duty,temp", &rows)]);
        assert_recovered(&fit, &HEATER_VALUES, 1e-3);
        assert_recovered(&fit, &[("dead_time", interval * delay_rows as f64)], 1e-3);
    }
}

#[test]
fn a_random_integer_delay_is_fitted_to_each_run() {
    let plant =
        HEATER.replace("gain*duty", "gain*delay(duty, lag)") + "param lag = floor(uniform(2, 6))";
    let exact = simulate_heater(list_times(100, 2.0), 21.0);
    let logs = [3, 5, 2].map(|lag| {
        let rows: Vec<_> = (0..exact.len())
            .map(|row| {
                [
                    exact[row][0],
                    exact[row][1],
                    exact[row.saturating_sub(lag)][2],
                ]
            })
            .collect();
        format_log("time,duty,temp", &rows)
    });
    let fit = fit(&plant, &logs.each_ref().map(String::as_str));
    assert_recovered(&fit, &HEATER_VALUES, 1e-3);
    let lags: Vec<f32> = fit.runs.iter().map(|run| run.values[0].1).collect();
    assert_eq!(lags, [3.0, 5.0, 2.0]);
}

#[test]
fn an_input_of_small_scale_is_not_drowned_by_a_large_one() {
    let plant = format!("{HEATER}param k = ?(100, 1e5)  input pressure = k*x")
        .replace("input temp = x + normal(0, 0.1)", "input temp = x/1000");
    let exact = simulate_heater(list_times(300, 2.0), 21.0);
    let noises = generate_noise(0, 1e-5, 0.0).zip(generate_noise(1, 2e4, 0.0));
    let rows: Vec<_> = (exact.iter().zip(noises))
        .map(|(&[time, duty, temp], (a, b))| [time, duty, temp / 1000.0 + a, 4000.0 * temp + b])
        .collect();
    let fit = fit(&plant, &[&format_log("time,duty,temp,pressure", &rows)]);
    assert_recovered(&fit, &HEATER_VALUES, 1e-3);
    assert_recovered(&fit, &[("k", 4000.0)], 0.02);
}

#[test]
fn each_run_gets_its_own_initial_state() {
    let logs = [21.0, 70.0, 5.0].map(|temp| {
        format_log(
            "time,duty,temp",
            &simulate_heater(list_times(80, 2.0), temp),
        )
    });
    let concatenated = logs.concat();
    for initial in ["uniform(15, 80)", "start  param start = ?(0, 100)"] {
        let plant = HEATER.replace("state x = ambient", &format!("state x = {initial}"));
        for logs in [&logs.each_ref().map(String::as_str)[..], &[&concatenated]] {
            let fit = fit(&plant, logs);
            assert_recovered(&fit, &HEATER_VALUES, 1e-3);
            let starts: Vec<f32> = fit.runs.iter().map(|run| run.values[0].1.round()).collect();
            assert_eq!(starts, [21.0, 70.0, 5.0]);
        }
    }
    assert_warns(
        &fit(HEATER, &[&logs[0], &logs[0], &logs[0], &logs[1]]),
        "log3.csv: `temp` starts at 70",
    );
}

#[test]
fn random_set_points_and_parameters_do_not_bias_the_fit() {
    let plant = HEATER.replace("?(0, 40)", "uniform(10, 24)")
        + "param target = uniform(30, 90)  input goal = target  input last_duty = duty  input unlogged = 2*x";
    let rows: Vec<_> = (simulate_heater(list_times(200, 2.0), 21.0).iter())
        .map(|&[time, duty, temp]| [time, duty, temp, 100.0 * duty])
        .collect();
    let fit = fit(&plant, &[&format_log("time,duty,temp,goal", &rows)]);
    assert_recovered(&fit, &HEATER_VALUES[..2], 1e-3);
    assert!(fit.rmse < 1e-3 && (fit.runs[0].values[0].1 - 21.0).abs() < 0.01);
    assert_eq!(
        fit.warnings,
        ["log0.csv: no column holds the input `unlogged`, so it is not fitted"]
    );
}

#[test]
fn a_random_factor_widens_the_interval_of_its_partner() {
    let plant = HEATER.replace("gain*duty", "gain*mains*duty") + "param mains = uniform(0.9, 1.1)";
    let fit = fit(&plant, &[&format_noisy_log(generate_noise(0, 0.3, 0.0))]);
    assert_recovered(&fit, &HEATER_VALUES, 0.02);
    let expected = 60.0 * 0.2 / f64::sqrt(12.0);
    assert!((get_estimate(&fit, "gain").standard_error.unwrap() / expected - 1.0).abs() < 0.1);
}

#[test]
fn undetermined_parameters_are_named() {
    let plant = HEATER.replace("gain*duty", "gain*efficiency*duty - loss*max(x - 200, 0)")
        + "param efficiency = ?(0.1, 1)  param loss = ?(3)  param unused = ?(0, 8)";
    for deviation in [0.0, 0.3] {
        let fit = fit(
            &plant,
            &[&format_noisy_log(generate_noise(0, deviation, 0.0))],
        );
        let statuses: Vec<Status> = fit
            .parameters
            .iter()
            .map(|estimate| estimate.status)
            .collect();
        use Status::*;
        assert_eq!(
            statuses,
            [
                Undetermined,
                Determined,
                Determined,
                Undetermined,
                NoEffect,
                NoEffect
            ]
        );
        assert_eq!(fit.combinations, [["gain", "efficiency"]]);
        assert_recovered(&fit, &[("tau", 45.0), ("loss", 3.0), ("unused", 4.0)], 0.01);
        let text = fit.format_plant_with_ranges();
        assert!(
            !text.contains("gain = uniform")
                && (deviation == 0.0 || text.contains("tau = uniform(4")),
            "{text}"
        );
    }
}

#[test]
fn a_bound_that_excludes_the_truth_is_reported() {
    let fit = fit(
        &HEATER.replace("?(5, 1000)", "?(5, 40)"),
        &[&format_noisy_log(generate_noise(0, 0.1, 0.0))],
    );
    let estimate = get_estimate(&fit, "tau");
    assert_eq!((estimate.value, estimate.status), (40.0, Status::AtBound));
    assert_warns(&fit, "`tau` is at a bound");
}

#[test]
fn time_constants_that_can_swap_give_a_second_solution() {
    let plant = "period 1  outputs u in [0, 1]  param a = ?(1, 100)  param b = ?(1, 100)
        state x = 0  state y = 0  input level = y  der x = (u - x)/a  der y = (x - y)/b";
    let rows: Vec<_> = (list_times(150, 1.0).zip(generate_noise(0, 0.002, 0.0)))
        .map(|(time, noise)| {
            [
                time,
                1.0,
                1.0 - (30.0 * (-time / 30.0).exp() - 6.0 * (-time / 6.0).exp()) / 24.0 + noise,
            ]
        })
        .collect();
    assert_warns(
        &fit(plant, &[&format_log("time,u,level", &rows)]),
        "another solution fits",
    );
}

/// Most points within the bounds are unstable, and overflow.
#[test]
fn random_difference_equations_are_recovered() {
    let plant =
        "outputs u in [-1, 1]  param a = ?(-5, 5)  param b = ?(-5, 5)  param c = ?(-100, 100)
        state x = 0  state old = 0  input y = x  next x = a*x + b*old + c*u  next old = x";
    for seed in 0..10 {
        let mut rng = Noise::<f32>::new(seed);
        let [radius, angle, c] = [(0.6, 0.39), (0.1, 1.2), (0.5, 20.0)]
            .map(|(low, width)| low + width * f64::from(rng.uniform()));
        let (a, b) = (2.0 * radius * angle.cos(), -radius * radius);
        let (mut x, mut old) = (0.0, 0.0);
        let rows: Vec<_> = (0..500)
            .map(|row| {
                let cells = [compute_duty(row), x];
                (x, old) = (a * x + b * old + c * cells[0], x);
                cells
            })
            .collect();
        assert_recovered(
            &fit(plant, &[&format_log("u,y", &rows)]),
            &[("a", a), ("b", b), ("c", c)],
            1e-3,
        );
    }
}

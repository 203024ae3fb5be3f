//! `distill` on logs of controllers with state, which are written here as firmware would be.

use serde_json::Value;
use treeforge::planner::Random;
use treeforge::policy::Policy;
use treeforge_tests::Workspace;

/// What a controller keeps.
#[derive(Default)]
struct Memory {
    integral: f64,
    errors: [f64; 2],
    output: f64,
    dwell_steps: u32,
}

/// The rows `run,temp,setpoint,action` of a heater with two lags and a noisy sensor.
fn simulate(fixed_setpoint: Option<f64>, control: impl Fn(&mut Memory, f64) -> f64) -> Vec<String> {
    let mut rng = Random::new(1, 0);
    let mut draw = |low: f64, high: f64| low + (high - low) * rng.below(10_001) as f64 / 1e4;
    let mut rows = Vec::new();
    for run in 0..12 {
        let (mut memory, ambient, mut setpoint) = (Memory::default(), draw(5.0, 30.0), 0.0);
        let (mut block, mut sensor) = (ambient, ambient);
        for step in 0..240 {
            if step % 80 == 0 {
                setpoint = fixed_setpoint.unwrap_or(draw(45.0, 75.0));
            }
            let temp = sensor + draw(-0.1, 0.1);
            let output = control(&mut memory, setpoint - temp);
            memory.errors = [setpoint - temp, memory.errors[0]];
            memory.dwell_steps = 1 + memory.dwell_steps * u32::from(output == memory.output);
            memory.output = output;
            rows.push(format!("{run},{temp},{setpoint},{output}"));
            block += (ambient + 100.0 * output - block) / 30.0;
            sensor += (block - sensor) / 3.0;
        }
    }
    rows
}

fn run_distill(rows: &[String], options: &str) -> (Value, Policy) {
    let workspace = Workspace::default();
    workspace.write(
        "log.csv",
        format!("run,temp,setpoint,action\n{}\n", rows.join("\n")),
    );
    let output = workspace.run_json(&format!("distill log.csv -o d.policy {options}"));
    (output, workspace.read("d.policy").parse().unwrap())
}

/// Asserts that the policy is nearly exact, and that its text holds `expected_fragments`.
#[track_caller]
fn assert_recovers(rows: &[String], options: &str, expected_fragments: &[&str]) {
    let (output, policy) = run_distill(rows, options);
    assert!(
        output["accuracy"].as_f64().unwrap() > 0.995,
        "{policy}{output}"
    );
    for fragment in expected_fragments {
        assert!(
            policy.to_string().contains(fragment),
            "no `{fragment}` in\n{policy}"
        );
    }
}

fn control_pi(memory: &mut Memory, error: f64) -> f64 {
    memory.integral = (memory.integral + 0.002 * error).clamp(0.0, 0.7);
    (0.04 * error + memory.integral).clamp(0.0, 1.0)
}

#[test]
fn a_pi_is_recovered_with_or_without_a_logged_set_point() {
    let gains = "0.04*error + 0.002*integral";
    assert_recovers(
        &simulate(None, control_pi),
        "",
        &["error = setpoint - temp\n", gains],
    );
    assert_recovers(
        &simulate(Some(61.5), control_pi),
        "",
        &["error = 61.5 - temp\n", gains],
    );
}

#[test]
fn a_velocity_form_pid_is_recovered() {
    let rows = simulate(None, |memory, error| {
        let [first, second] = memory.errors;
        let change = 0.04 * (error - first) + 0.002 * error + 0.03 * (error - 2.0 * first + second);
        (memory.output + change).clamp(0.0, 1.0)
    });
    assert_recovers(
        &rows,
        "",
        &["diff(0.04*error + 0.03*rate)", "change + 0.002*error"],
    );
}

#[test]
fn anti_windup_is_recovered() {
    let rows = simulate(None, |memory, error| {
        let sum = 0.04 * error + memory.integral;
        let output = sum.clamp(0.0, 1.0);
        memory.integral += 0.002 * error + 0.1 * (output - sum);
        output
    });
    assert_recovers(
        &rows,
        "",
        &["let integral = lowpass(previous_action - feedback"],
    );
    let rows = simulate(None, |memory, error| {
        if !(memory.output == 1.0 && error > 0.0 || memory.output == 0.0 && error < 0.0) {
            memory.integral += 0.002 * error;
        }
        (0.04 * error + memory.integral).clamp(0.0, 1.0)
    });
    assert_recovers(&rows, "", &["accumulate(error - windup_high"]);
}

#[test]
fn hysteresis_and_a_minimum_run_time_are_recovered() {
    let rows = simulate(None, |memory, error| {
        let stays_on = memory.output == 1.0 && (error > -1.0 || memory.dwell_steps < 10);
        f64::from(error > 1.0 || stays_on)
    });
    assert_recovers(
        &rows,
        "",
        &["setpoint - temp", "previous(", "dwell_steps() in [0, 10]"],
    );
}

#[test]
fn state_needs_a_stateful_controller_and_rows_in_time_order() {
    let ordered = simulate(None, control_pi);
    let shuffled = Vec::from_iter(
        (0..ordered.len()).map(|index| ordered[index * 1777 % ordered.len()].clone()),
    );
    let mut sorted = ordered.clone();
    sorted.sort_by_key(|row| {
        row.rsplit(',')
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            .to_bits()
    });
    let smooth = simulate(None, |_, error| {
        0.45 + 0.4 * (error / 9.0).tanh() + 0.05 * (error / 2.0).sin()
    });
    let relay = simulate(None, |_, error| f64::from(error > 0.0));
    for (rows, options) in [
        (&ordered, "--state none"),
        (&shuffled, ""),
        (&sorted, ""),
        (&smooth, ""),
        (&smooth, "--max-splits 0"),
        (&relay, ""),
    ] {
        let (_, policy) = run_distill(rows, options);
        assert!(policy.lets.is_empty() && !policy.is_stateful(), "{policy}");
    }
}

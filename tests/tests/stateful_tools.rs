//! `decide`, `trace`, `simplify`, `show`, `report` and `rules check` on policies with `let` lines.

use serde_json::{Value, json};
use treeforge_tests::Workspace;

const SUM: &str =
    "inputs x  outputs u in [-99, 99]  let total = accumulate(x) in [-50, 50]\nu = total";

const SWING: &str = "env MountainCar-v0
inputs x, v
actions left, coast, right
let delta = diff(x)
let rate = lowpass(delta, 0.7)
if rate > 0 { right } else if rate < -5 { coast } else { left }";

const THERMOSTAT: &str = "inputs temp in [0, 100], setpoint in [0, 100]
actions off, on
let error = setpoint - temp
let demand = 2*error + 1 in [0, 10]
let was_on = previous(on)
let dwell = dwell_steps() in [0, 20]
if temp > 90 { off } else if error > 1 { on } else if was_on < 0.5 { off }
else if dwell < 5 { on } else if demand > 0 { on } else { off }";

#[test]
fn decide_keeps_one_state_for_each_run() {
    let workspace = Workspace::default();
    workspace.write("p.policy", SUM);
    let event = r#"<event><int key="x" value="1"/></event>"#;
    let xes = format!("<log><trace>{event}{event}</trace><trace>{event}{event}</trace></log>");
    for (log, expected) in [
        ("x\n1\n1\n1\n1\n", "1 2 3 4"),
        ("run,x\na,1\na,1\nb,1\nb,1\n", "1 2 1 2"),
        ("Episode;x\na;1\n;1\nb;1\n;1\n", "1 2 1 2"),
        ("run,x\na,1\nb,10\na,1\nb,10\n", "1 10 2 20"),
        ("step,x\n0,1\n1,1\n0,1\n1,1\n", "1 2 1 2"),
        ("run,step,x\n0,0,1\n0,1,1\n1,0,1\n0,0,1\n", "1 2 1 1"),
        (&xes, "1 2 1 2"),
    ] {
        let output = workspace.write("log", log).run("decide p.policy log");
        assert_eq!(output.stdout.trim().replace('\n', " "), expected, "{log}");
    }
    workspace.write("log", "step,x\n2,1\n1,1\n0,1\n");
    workspace.assert_rejects("decide p.policy log", &["row 4", "oldest first"]);
    workspace
        .write("p.policy", SUM.replace('x', "run"))
        .write("log", "run\n1\n0\n2\n");
    assert_eq!(workspace.run("decide p.policy log").stdout, "1\n1\n3\n");
}

#[test]
fn a_trace_replays_and_prunes_with_its_let_lines() {
    let workspace = Workspace::default();
    workspace
        .write("p.policy", SWING)
        .run_json("trace p.policy --episodes 3 --lets -o log.csv");
    let log = workspace.read("log.csv");
    assert!(log.starts_with("run,step,action,x,v,delta,rate\n"));
    let actions = log
        .lines()
        .skip(1)
        .map(|row| row.split(',').nth(2).unwrap());
    assert!(actions.eq(workspace.run("decide p.policy log.csv").stdout.lines()));
    for (option, split_count) in [("", 2), ("--prune", 1), ("--prune-on log.csv", 1)] {
        let output = workspace.run_json(&format!("simplify p.policy {option}"));
        assert_eq!(
            (&output["splits"], &output["lets"]),
            (&json!(split_count), &json!(2))
        );
    }
}

#[test]
fn pictures_and_reports_include_the_let_lines() {
    let workspace = Workspace::default();
    workspace.write("p.policy", SWING);
    for form in ["text", "dot", "mermaid", "svg"] {
        let output = workspace.run_json(&format!("show p.policy --as {form}"));
        assert!(
            output["text"]
                .as_str()
                .unwrap()
                .contains("let rate = lowpass")
        );
        assert_eq!(output["complexity"], 46.4);
    }
    workspace.run_json("report p.policy --no-verify -o page.html");
    let page = workspace.read("page.html");
    for fragment in [
        "complexity 46.4",
        "<h4>rate</h4>",
        "alpha in “let rate = lowpass(delta, 0.7)”",
        "the largest loss is with x stuck at",
        "The policy does not read v.",
        "Dependence on each let line",
    ] {
        assert!(page.contains(fragment), "no `{fragment}`");
    }
}

fn check_rule(policy: &str, condition: &str) -> Value {
    let workspace = Workspace::default();
    workspace
        .write("p.policy", policy)
        .write("r.rules", format!("select on when {condition}"));
    let output = workspace.run("rules check r.rules p.policy --as-shield --json");
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:#?}"))
}

#[test]
fn rules_are_checked_for_every_value_of_the_state() {
    for condition in [
        "temp <= 90",
        "setpoint - temp > 1 or was_on >= 1",
        "dwell <= 4 or error > -0.6",
        "dwell <= 4 or temp - setpoint < 0.6",
    ] {
        assert_eq!(
            check_rule(THERMOSTAT, condition)["holds"],
            true,
            "{condition}"
        );
    }
    let output = check_rule(THERMOSTAT, "dwell <= 3 or error > -0.6");
    assert_eq!(output["state"], json!({ "was_on": 1, "dwell": 4 }));

    let output = check_rule(THERMOSTAT, "dwell <= 4 or error > -0.2");
    let get_input = |name: &str| output["counterexample"][name].as_f64().unwrap();
    assert!(
        (-0.5..=-0.199).contains(&(get_input("setpoint") - get_input("temp"))),
        "{output}"
    );
}

#[test]
fn a_plain_line_that_may_overflow_is_rejected() {
    let workspace = Workspace::default();
    let policy =
        "inputs x, y  actions off, on  let total = x + y\nif 2*total > 0 { on } else { off }";
    workspace
        .write("p.policy", policy)
        .write("r.rules", "select on when x > 0");
    workspace.assert_rejects("rules check r.rules p.policy", &["`total` may overflow"]);
}

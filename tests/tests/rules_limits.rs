//! Rules at the limits of `f32`, of time and of memory.

use serde_json::{Value, json};
use treeforge::planner::Random;
use treeforge::policy::{Decision, Policy};
use treeforge_tests::Workspace;

fn create_workspace(rules: &str, log: &str) -> Workspace {
    let workspace = Workspace::default();
    workspace.write("t.rules", rules).write("t.csv", log);
    workspace
}

/// Columns `c0`, `c1`, … from 0 to 1, and a random action: `go` or `stop`.
fn generate_log(row_count: usize, column_count: usize) -> String {
    let mut rng = Random::new(1, 0);
    let mut log = join(column_count, ",", |column| format!("c{column}")) + ",action\n";
    for _ in 0..row_count {
        log += &join(column_count, ",", |_| format!("0.{:04}", rng.below(10_000)));
        log += [",go\n", ",stop\n"][rng.below(2)];
    }
    log
}

fn join(count: usize, separator: &str, item: impl FnMut(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

fn run_check(rules: &str, policy: &str, options: &str) -> (Option<i32>, Value) {
    let workspace = create_workspace(rules, "");
    let output = (workspace.write("t.policy", policy))
        .run(&format!("rules check t.rules t.policy --json {options}"));
    (output.status, serde_json::from_str(&output.stdout).unwrap())
}

#[test]
fn check_finds_where_the_order_of_a_sum_changes_its_rounding() {
    let policy = "inputs a in [0, 4], b in [0, 4], c in [0, 4]  actions shed, keep
        if c + b + a >= 5 { shed } else { keep }";
    let (status, result) = run_check("select shed when a + b + c >= 5", policy, "");
    assert_eq!((status, &result["holds"]), (Some(1), &json!(false)));
    let [a, b, c] =
        ["a", "b", "c"].map(|name| result["counterexample"][name].as_f64().unwrap() as f32);
    assert_ne!(a + b + c >= 5.0, c + b + a >= 5.0);
    assert_eq!(
        run_check("select shed when c + b + a >= 5", policy, "").0,
        Some(0)
    );
    assert_eq!(
        run_check("select shed when a + b + c >= 4.99", policy, "--as-shield").0,
        Some(0)
    );
}

#[test]
fn check_is_undecided_without_a_proof_or_a_counterexample() {
    // Doubling is exact, so the two agree; but the bound on their rounding cannot show that.
    let policy = "inputs a in [0, 4], b in [0, 4]  actions shed, keep  if 2*a + 2*b > 6 { shed } else { keep }";
    let (status, result) = run_check("select shed when a + b > 3", policy, "");
    assert_eq!(
        (status, &result["holds"], &result["counterexample"]),
        (Some(1), &json!(false), &Value::Null)
    );
    assert!(result["within_rounding"].as_u64() > Some(0));
}

#[test]
fn check_states_the_ranges_that_its_proof_assumes() {
    let policy = "inputs heat in [0, 90]  actions run, halt  if heat > 20 { run } else { halt }";
    let rules = "select run when heat > 20 and heat < 100";
    assert_eq!(
        run_check(rules, policy, "").1["assumed_ranges"],
        json!({"heat": [0, 90]})
    );
    assert_eq!(
        run_check("select run when heat > 20", policy, "").1["assumed_ranges"],
        json!({})
    );
    let workspace = create_workspace(rules, "");
    let text = workspace
        .write("t.policy", policy)
        .run("rules check t.rules t.policy")
        .stdout;
    assert!(text.contains("assuming heat in [0, 90]"), "{text}");
    workspace.run_json("emit t.policy --fixed -o t.blob");
    workspace.assert_rejects("rules check t.rules t.blob", &["fixed point", ".policy"]);
}

#[test]
fn a_shield_is_rejected_if_f32_cannot_separate_the_steps() {
    let build_log = |start: u64| {
        let rows = join(40, "\n", |row| {
            format!(
                "{},{}",
                start + row as u64,
                if row < 25 { "wait" } else { "open" }
            )
        });
        format!("clock,action\n{rows}\n")
    };
    for template in ["select open when clock > k", "select open when clock >= k"] {
        let workspace = create_workspace(template, &build_log(1_900_000_000));
        let fit = workspace.run_json("rules fit t.rules t.csv -o f.rules");
        assert_eq!(fit["failures"], 0);
        assert!(fit["warnings"][0].as_str().unwrap().contains("`clock`"));
        for command in ["rules shield f.rules -o s.policy", "emit f.rules -o s.h"] {
            workspace.assert_rejects(
                command,
                &["f.rules", "f32", "`clock`", "subtract an offset"],
            );
        }
        workspace
            .write("t.csv", build_log(0))
            .run_json("rules fit t.rules t.csv -o f.rules");
        workspace.run_json("rules shield f.rules -o s.policy");
        assert_eq!(
            workspace
                .run("decide s.policy t.csv")
                .stdout
                .matches("open")
                .count(),
            15
        );
    }
    create_workspace("select open when clock > 1900000024", "")
        .assert_rejects("emit t.rules -o s.h", &["`clock`"]);
}

#[test]
fn the_shield_of_a_fitted_sum_allows_every_explained_step() {
    let mut rng = Random::new(2, 0);
    let mut moved_count = 0;
    for _ in 0..40 {
        let [a, b] = [(); 2].map(|()| 100 + rng.below(400));
        let log = format!("a,b,action\n0.{a},0.{b},go\n0.9,0.8,go\n0.01,0.02,stop\n");
        let workspace = create_workspace("select go when a + b >= x", &log);
        let fit = workspace.run_json("rules fit t.rules t.csv -o f.rules");
        let shield = treeforge::rules::load_shield(workspace.path("f.rules")).unwrap();
        assert_eq!(
            shield.decide(&[a, b].map(|value| value as f32 / 1000.0)),
            Decision::Allowed(0b11),
            "{log}"
        );
        let distance = (a + b) as f64 / 1000.0 - fit["values"]["x"].as_f64().unwrap();
        assert!((0.0..1e-6).contains(&distance));
        moved_count += usize::from(distance > 0.0);
    }
    assert!((1..20).contains(&moved_count), "{moved_count}");
}

#[test]
fn declared_ranges_survive_a_fit_and_give_fixed_point_its_scales() {
    let log = "rpm,action\n900,idle\n1500,idle\n2500,shift\n";
    let workspace = create_workspace("#: inputs rpm in [0, 8e3]\nselect shift when rpm >= x", log);
    workspace.run_json("rules fit t.rules t.csv -o f.rules");
    assert!(
        workspace
            .read("f.rules")
            .contains("#: inputs rpm in [0, 8000]\n")
    );
    workspace.run_json("emit f.rules --fixed -o f.blob");
    assert_eq!(
        Policy::load(workspace.path("f.blob"))
            .unwrap()
            .decide(&[2500.0]),
        Decision::Allowed(0b11)
    );
    workspace.write(
        "t.rules",
        "#: inputs rpm in [9, 1]\nselect shift when rpm >= 5",
    );
    workspace.assert_rejects("emit t.rules -o t.h", &["t.rules:1", "rpm in [LOW, HIGH]"]);
}

#[test]
fn independent_lines_are_fitted_in_little_memory() {
    let template = join(120, "\n", |line| {
        format!("select go when c{} >= t{line}", line % 3)
    });
    let workspace = create_workspace(&template, &generate_log(8000, 3));
    let output = workspace.run_limited(
        "-d 60000",
        "rules fit t.rules t.csv --json --time-limit 600",
    );
    let fit: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(fit["optimal"], true);
    assert!(fit["failures"].as_u64() > Some(400_000));
}

#[test]
fn a_fit_that_the_time_limit_stops_is_valid() {
    let conjunction = join(60, " and ", |index| {
        format!("c{} >= t{index} + t{}", index % 8, (index + 1) % 60)
    });
    let bounds = join(60, " and ", |index| format!("t{index} >= 0.1"));
    let workspace = create_workspace(
        &format!("select go when {conjunction}\nwhere {bounds}"),
        &generate_log(2000, 8),
    );
    let fit = workspace.run_json("rules fit t.rules t.csv --time-limit 0 -o f.rules");
    assert_eq!(fit["optimal"], false);
    assert!(
        fit["values"]
            .as_object()
            .unwrap()
            .values()
            .all(|value| value.as_f64() >= Some(0.1))
    );
    assert_eq!(
        workspace.run_json("rules fit f.rules t.csv")["failures"],
        fit["failures"]
    );
}

#[test]
fn a_trace_too_long_for_the_time_limit_is_sampled_and_counted_in_full() {
    let bounds = join(100, " and ", |index| format!("c{} >= t{index}", index % 2));
    let workspace = create_workspace(
        &format!("select go when {bounds}"),
        &generate_log(20_000, 2),
    );
    let fit = workspace.run_json("rules fit t.rules t.csv --time-limit 0 -o f.rules");
    assert_eq!(
        (&fit["optimal"], &fit["steps"]),
        (&json!(false), &json!(20_000))
    );
    let recount = workspace.run_json("rules fit f.rules t.csv --time-limit 0");
    assert_eq!(
        (&recount["optimal"], &recount["failures"]),
        (&json!(true), &fit["failures"])
    );
}

#[test]
fn the_distance_out_of_many_independent_cases_is_exact() {
    let cases = join(50, " or ", |case| {
        format!("(c{} >= -1 and c{} >= -2)", 2 * case, 2 * case + 1)
    });
    // Each column has a standard deviation of 1, and the first step is 2 inside every case.
    let [header, ones, negated] = ["c#", "1", "-1"]
        .map(|cell| join(100, ",", |column| cell.replace('#', &column.to_string())));
    let log = format!("{header},action\n{ones},stop\n{negated},go\n");
    let fit = create_workspace(&format!("select go when {cases}"), &log)
        .run_json("rules fit t.rules t.csv");
    assert!((fit["unexpected"][0]["distance"].as_f64().unwrap() - 200.0_f64.sqrt()).abs() < 1e-9);
}

#[test]
fn a_step_that_fails_several_lines_is_one_unexpected_decision() {
    let log = "level,action\n1,fill\n2,fill\n9,fill\n8,drain\n";
    let workspace = create_workspace(
        "select fill when level < 3\nselect drain when level > 7",
        log,
    );
    let fit = workspace.run_json("rules fit t.rules t.csv --report page.html");
    assert_eq!(
        (&fit["failures"], &fit["failing_step_count"]),
        (&json!(2), &json!(1))
    );
    let [step] = &fit["unexpected"].as_array().unwrap()[..] else {
        panic!("{fit}")
    };
    assert_eq!(
        (&step["index"], &step["line"], &step["broken_line_count"]),
        (&json!(2), &json!(0), &json!(2))
    );
    let page = workspace.read("page.html");
    assert!(page.contains("2 failures on 1 of 4 steps") && page.contains("1 is unexpected"));
    // One large dot in each line's figure.
    assert_eq!(page.matches(r#" r="5" "#).count(), 2);
}

#[test]
fn the_report_names_the_lines_that_it_does_not_draw() {
    for (line_count, figure_count) in [(9, 9), (18, 16)] {
        let template = join(line_count, "\n", |line| {
            format!("select go when c0 >= 0.{line}")
        });
        let workspace = create_workspace(&template, &generate_log(50, 1));
        workspace.run_json("rules fit t.rules t.csv --report page.html");
        let page = workspace.read("page.html");
        assert_eq!(page.matches("class=\"chart\"").count(), figure_count);
        assert_eq!(
            page.contains("Not drawn: 2 lines"),
            line_count > figure_count
        );
    }
}

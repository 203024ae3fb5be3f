//! Fitting, checking and shielding, through the command line and the library.

use serde_json::{Value, json};
use treeforge::policy::{Decision, Policy};
use treeforge::rules::{FailureKind, Rules, Semantics, Shield, check};
use treeforge_tests::{Workspace, get_repository_root};

const LOG: &str = "run,step,action,p0,p1,p2\n\
    0,0,slow,0.3,0.3,0.4\n0,1,fast,0.6,0.3,0.1\n0,2,slow,0.7,0.2,0.1\n0,3,slow,0.8,0.1,0.1\n\
    1,0,fast,0.85,0.1,0.05\n1,1,fast,0.9,0.05,0.05\n1,2,fast,0.95,0.05,0\n";

fn create_workspace(template: &str, log: &str) -> Workspace {
    let workspace = Workspace::default();
    workspace.write("t.rules", template).write("t.csv", log);
    workspace
}

fn run_fit(template: &str, log: &str) -> Value {
    create_workspace(template, log).run_json("rules fit t.rules t.csv")
}

/// Returns a seeded generator of numbers from 0 to 1.
fn create_uniform_sampler(seed: u64) -> impl FnMut() -> f64 {
    let mut random = treeforge::planner::Random::new(seed, 0);
    move || random.below(1001) as f64 / 1000.0
}

#[test]
fn a_threshold_equals_an_observed_value_and_the_outlier_is_unexpected() {
    let fit = run_fit("select fast when p0 >= x", LOG);
    assert_eq!(
        (&fit["steps"], &fit["failures"], &fit["optimal"]),
        (&json!(7), &json!(1), &json!(true))
    );
    assert_eq!(fit["values"], json!({"x": 0.85}));
    let range = ["low", "low_included", "high", "high_included"]
        .map(|key| fit["thresholds"][0][key].clone());
    assert_eq!(range, [json!(0.8), json!(false), json!(0.85), json!(true)]);
    let unexpected_step = &fit["unexpected"][0];
    assert_eq!(
        (
            &unexpected_step["run"],
            &unexpected_step["step"],
            &unexpected_step["kind"]
        ),
        (&json!(0), &json!(1), &json!("miss"))
    );
    let expected = (1.0 - (0.6_f64 * 0.85).sqrt() - (0.4_f64 * 0.15).sqrt()).sqrt();
    assert!((unexpected_step["distance"].as_f64().unwrap() - expected).abs() < 1e-12);
}

#[test]
fn strict_bounds_where_lines_and_unused_cases() {
    assert_eq!(
        run_fit("select fast when p0 > x", LOG)["values"]["x"],
        0.849999
    );
    assert_eq!(
        run_fit("select fast when p0 >= x\nwhere x <= 0.82", LOG)["values"]["x"],
        0.82
    );
    let fit_with_unused_case = run_fit("select fast when p0 >= x or p2 >= y", LOG);
    assert_eq!(
        fit_with_unused_case["rules"],
        json!(["select fast when p0 >= 0.85"])
    );
    assert_eq!(fit_with_unused_case["thresholds"][1]["unused"], true);
}

#[test]
fn sums_tie_exactly_as_decimals() {
    // In floating point 0.1 + 0.2 exceeds 0.3, and a threshold between them would fail nowhere.
    assert_eq!(
        run_fit(
            "select go when a + b > x",
            "action,a,b\ngo,0.1,0.2\nstop,0.3,0\n"
        )["failures"],
        1
    );
}

#[test]
fn a_log_from_a_spreadsheet_gives_the_same_fit() {
    let body = LOG
        .to_uppercase()
        .replace(',', ";")
        .replace('.', ",")
        .replace('\n', ";checked\r\n;;\r\n");
    let template = "select fast when p0 >= x or p2 <= y\r\nwhere x >= 0.8";
    assert_eq!(
        run_fit(template, &format!("\u{feff}Trial 7, robot B\r\n\r\n{body}")),
        run_fit(template, LOG)
    );
}

#[test]
fn typos_are_rejected_with_the_nearest_name() {
    for (template, expected_fragments) in [
        (
            "select fast when po >= x",
            &["t.rules:1:18", "no column `po`"][..],
        ),
        ("select fast when p0 + p_1 >= x", &["did you mean `p1`"]),
        ("select fast when p0 + 2 * p22 >= x", &["did you mean `p2`"]),
        (
            "select fsat when p0 >= x",
            &["never occurs", "did you mean `fast`"],
        ),
        (
            "select fast when p0 >= x\nwhere p1 > 0",
            &["t.rules:2", "only free variables"],
        ),
        (
            "select fast when p0 >= x\nwhere x > 1 and 2 * x <= 2",
            &["contradict"],
        ),
        ("select fast when p0 * x > 1", &["a number times a name"]),
        ("# nothing", &["no `select` line"]),
    ] {
        create_workspace(template, LOG)
            .assert_rejects("rules fit t.rules t.csv", expected_fragments);
    }
    let template = "select fast when p0 >= x";
    create_workspace(template, &LOG.replace("0.7", "n/a")).assert_rejects(
        "rules fit t.rules t.csv",
        &["t.csv", "row 4", "`p0`", "`n/a`"],
    );
    create_workspace(template, LOG)
        .assert_rejects("rules fit t.rules t.csv -o t.csv", &["is an input"]);
    assert_eq!(
        run_fit("#: actions stop\nselect stop when p0 >= x", LOG)["failures"],
        0
    );
}

#[test]
fn a_time_limit_gives_a_fit_and_a_bound() {
    let mut sample_uniform = create_uniform_sampler(1);
    let rows = (0..1500).map(|_| {
        format!(
            "{},{},{},{}\n",
            if sample_uniform() < 0.5 { "go" } else { "stop" },
            sample_uniform(),
            sample_uniform(),
            sample_uniform()
        )
    });
    let template = "select go when (a > s and b < t and c > u) or (a < v and b > w and c < x) or (a > y and c < z)";
    let workspace = create_workspace(
        template,
        &format!("action,a,b,c\n{}", rows.collect::<String>()),
    );
    let fit = workspace.run_json("rules fit t.rules t.csv --time-limit 0 -o f.rules");
    assert_eq!(
        (&fit["optimal"], &fit["metric"]),
        (&json!(false), &json!("standardized"))
    );
    assert!(fit["bound"].as_u64() < fit["failures"].as_u64());
    assert_eq!(
        workspace.run_json("rules fit f.rules t.csv")["failures"],
        fit["failures"]
    );
}

#[test]
fn the_report_is_one_page_in_which_names_stay_text() {
    let workspace = create_workspace("", LOG);
    workspace
        .write("<b>.rules", "select fast when p0 >= x")
        .run_json("rules fit <b>.rules t.csv --report page.html");
    let page = workspace.read("page.html");
    assert!(page.contains("&lt;b&gt;.rules") && !page.contains("<b>.rules"));
    assert!(
        page.contains("p0 &gt;= 0.85") && page.contains("<svg") && page.contains("miss of fast")
    );
}

#[test]
fn the_first_format_still_opens_and_means_the_same() {
    let path = get_repository_root().join("tests/samples/format-1.rules");
    let rules = Rules::load(&path).unwrap();
    assert_eq!(
        rules.to_string(),
        std::fs::read_to_string(path).unwrap().replace("\r\n", "\n")
    );
    let shield = Shield::new(rules, 0.0, None).unwrap();
    assert_eq!(shield.allowed(&[3.0, 0.9, 0.09, 0.01]), 0b101);
    assert_eq!(shield.allowed(&[35.0, 0.9, 0.09, 0.01]), 0b110);
    assert!(
        Rules::parse("#: format 2\nselect a when p > 0", "new")
            .unwrap_err()
            .to_string()
            .contains("newer")
    );
}

fn decide_allowed(policy: &Policy, values: &[f64]) -> u32 {
    match policy.decide(&values.iter().map(|&value| value as f32).collect::<Vec<_>>()) {
        Decision::Allowed(actions) => actions,
        other => panic!("{other:?} is no set of actions"),
    }
}

#[test]
fn the_shields_tree_allows_what_the_shield_does() {
    let velocity = Rules::load(get_repository_root().join("tests/samples/format-1.rules")).unwrap();
    let tiger = "#: belief left, right\nselect listen when left <= 0.7 and right <= 0.7\n\
        select open_left when right >= 0.957\nselect open_right when left >= 0.957";
    let tiger = Rules::parse(tiger, "tiger").unwrap();
    let mut sample_uniform = create_uniform_sampler(2);
    for (rules, tolerance, is_exact) in [
        (&velocity, 0.0, true),
        (&velocity, 0.1, false),
        (&tiger, 0.1, true),
    ] {
        let shield = Shield::new(rules.clone(), tolerance, Some(&rules.actions()[0])).unwrap();
        let policy = shield.policy().unwrap();
        assert_eq!(shield.is_tree_exact(), is_exact);
        for step in 0..2000 {
            let (first, fraction) = (sample_uniform() * 0.999 + 1e-5, sample_uniform());
            let values = match rules.inputs().len() {
                2 => vec![first, 1.0 - first],
                _ => vec![
                    f64::from(step % 36),
                    first,
                    (1.0 - first) * fraction,
                    (1.0 - first) * (1.0 - fraction),
                ],
            };
            let (tree, host) = (decide_allowed(&policy, &values), shield.allowed(&values));
            assert!(
                tree & !host == 0 && (tree == host || !is_exact),
                "{values:?}"
            );
        }
    }
    let widened = Shield::new(tiger, 0.1, None).unwrap().policy().unwrap();
    assert!(
        widened.to_string().contains("right >= 0.88215"),
        "{widened}"
    );
}

#[test]
fn fitted_rules_are_emitted_and_verified() {
    let workspace = create_workspace("select fast when p0 >= x", LOG);
    workspace.run_json("rules fit t.rules t.csv -o f.rules");
    workspace.run_json("emit f.rules --to blob -o f.blob");
    assert_eq!(workspace.run_json("verify f.rules f.blob")["mismatches"], 0);
    assert_eq!(
        workspace.run("decide f.blob t.csv").stdout,
        "slow\n".repeat(4) + &"fast,slow\n".repeat(3)
    );
    workspace.assert_rejects("emit t.rules --to c -o t.h", &["free variables"]);
}

#[test]
fn check_exits_one_with_an_input_that_replays() {
    let workspace = create_workspace("select stop when speed >= 0.9", "");
    let policy = |condition: &str| {
        format!(
            "inputs speed in [0, 1], load  actions go, stop  if {condition} {{ stop }} else {{ go }}"
        )
    };
    workspace
        .write("same.policy", policy("speed >= 0.9"))
        .write("strict.policy", policy("speed > 0.9"))
        .write("subset.policy", policy("speed > 0.95"));
    assert_eq!(
        workspace.run_json("rules check t.rules same.policy")["holds"],
        true
    );
    assert_eq!(
        workspace.run_json("rules check t.rules subset.policy --as-shield")["holds"],
        true
    );
    let output = workspace.run("rules check t.rules strict.policy --json");
    let result: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(output.status, Some(1));
    assert_eq!(
        (&result["counterexample"]["speed"], &result["decision"]),
        (&json!(0.9), &json!("go"))
    );
    workspace
        .write("t.rules", "select stop when sped >= 0.9")
        .assert_rejects("rules check t.rules same.policy", &["did you mean `speed`"]);
}

#[test]
fn check_agrees_with_a_grid_on_random_trees_and_rules() {
    let mut sample_uniform = create_uniform_sampler(3);
    let mut outcome_counts = [0; 2];
    for _ in 0..400 {
        let mut generate_condition = || {
            let mut choose = |options: &[&'static str]| {
                options[(sample_uniform() * 0.999 * options.len() as f64) as usize]
            };
            [
                choose(&["x", "y", "x + y", "2 * x - y"]),
                choose(&["<", "<=", ">", ">="]),
                choose(&["-1", "0", "0.5", "2"]),
            ]
            .join(" ")
        };
        let policy = format!(
            "inputs x in [-1, 1], y in [-1, 1]  actions a, b  if {} {{ if {} {{ a }} else {{ b }} }} else {{ b }}",
            generate_condition(),
            generate_condition()
        );
        let policy: Policy = policy.parse().unwrap();
        let rules = Rules::parse(
            &format!(
                "#: inputs x, y\nselect a when {} or {} and {}",
                generate_condition(),
                generate_condition(),
                generate_condition()
            ),
            "random",
        )
        .unwrap();
        let misses = |x: f32, y: f32| {
            policy.decide(&[x, y]) == Decision::Action(0) && !rules.holds(0, &[x.into(), y.into()])
        };
        let result = check(&rules, &policy, Semantics::OnlyWhen).unwrap();
        let mut grid =
            (-16..=16).flat_map(|x| (-16..=16).map(move |y| [x, y].map(|part| part as f32 / 16.0)));
        if let Some(counterexample) = &result.counterexample {
            let inputs = [counterexample.inputs[0].1, counterexample.inputs[1].1];
            assert!(
                inputs.iter().all(|value| value.abs() <= 1.0)
                    && counterexample.kind == FailureKind::Miss
            );
            assert_eq!(policy.decide(&inputs), Decision::Action(0));
            let shield = Shield::new(rules.clone(), 0.0, None)
                .unwrap()
                .policy()
                .unwrap();
            assert_eq!(
                shield.decide(&inputs),
                Decision::Allowed(0),
                "{policy}{rules}"
            );
        } else {
            assert!(!grid.any(|[x, y]| misses(x, y)), "{policy}{rules}");
        }
        outcome_counts[usize::from(result.counterexample.is_some())] += 1;
    }
    assert!(
        outcome_counts.iter().all(|&count| count > 100),
        "{outcome_counts:?}"
    );
}

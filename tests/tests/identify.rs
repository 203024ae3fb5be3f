//! `identify`: its files, its JSON and its options.

use std::fs;

use treeforge_tests::{Workspace, get_repository_root};

const COMMAND: &str = "identify hotend.plant step-test.csv";

fn create_workspace() -> Workspace {
    let workspace = Workspace::default();
    for name in ["hotend.plant", "step-test.csv"] {
        let path = get_repository_root()
            .join("compiler/examples/hotend")
            .join(name);
        workspace.write(name, fs::read(path).unwrap());
    }
    workspace
}

#[test]
fn the_fitted_file_differs_only_in_its_unknowns_and_runs() {
    let workspace = create_workspace();
    let result = workspace.run_json(&format!("{COMMAND} -o fitted.plant"));
    let mut expected_text = workspace.read("hotend.plant");
    for (name, bounds, expected) in [
        ("gain", "?(100, 1000)", 330.0),
        ("tau", "?(30, 500)", 110.0),
        ("sensor_tau", "?(1, 30)", 6.0),
        ("dead_time", "?(0, 5)", 1.5),
    ] {
        let actual = result["parameters"][name].as_f64().unwrap();
        let error = result["uncertainty"][name]["standard_error"]
            .as_f64()
            .unwrap();
        assert!(
            (actual - expected).abs() < 3.0 * error && error < 0.1 * expected,
            "{result}"
        );
        expected_text = expected_text.replace(bounds, &actual.to_string());
    }
    assert_eq!(workspace.read("fitted.plant"), expected_text);
    assert!((0.13..0.17).contains(&result["rmse"].as_f64().unwrap()));
    assert_eq!(result["warnings"], serde_json::json!([]));
    assert!(workspace.read("fitted.html").contains("<svg"));
    assert_eq!(
        workspace.run_json(&format!("{COMMAND} -o fitted.plant --threads 1")),
        result
    );

    workspace.run_json(&format!("{COMMAND} --ranges -o fitted.plant"));
    assert!(
        workspace
            .read("fitted.plant")
            .contains("param gain = uniform(3")
    );
    workspace.run_json("check-plant fitted.plant");
}

#[test]
fn no_input_and_no_foreign_page_is_overwritten() {
    let workspace = create_workspace();
    for options in [
        "-o hotend.plant",
        "-o ./step-test.csv",
        "--report step-test.csv",
    ] {
        workspace.assert_rejects(&format!("{COMMAND} {options}"), &["is an input"]);
    }
    workspace.assert_rejects(&format!("{COMMAND} -o a --report ./a"), &["the same file"]);
    workspace.write("fitted.html", "notes");
    let output = workspace.run(&format!("{COMMAND} -o fitted.plant"));
    assert!(output.stderr.contains("fitted.html exists"), "{output:#?}");
    assert_eq!(workspace.read("fitted.html"), "notes");
    assert_eq!(
        workspace.run(&format!("{COMMAND} -o -")).stdout,
        workspace.read("fitted.plant")
    );
}

#[test]
fn options_name_columns_and_the_unit_of_time() {
    let workspace = create_workspace();
    let expected = workspace.run_json(COMMAND);
    let log = workspace.read("step-test.csv");
    workspace.write(
        "step-test.csv",
        log.replace("Time (s),Duty,Temp", "Clock (h),Q1,T1"),
    );
    workspace.assert_rejects(COMMAND, &["step-test.csv", "no column `duty`", "Q1"]);
    workspace.assert_rejects(
        &format!("{COMMAND} --column dutty=Q1"),
        &["did you mean `duty`?"],
    );
    let actual = workspace.run_json(&format!(
        "{COMMAND} --column duty=Q1 --column temp=T1 --column time=Clock --time-unit s --inputs temp"
    ));
    assert_eq!(actual["parameters"], expected["parameters"]);
}

//! POMCP, with and without a shield.

use treeforge_tests::Workspace;

#[test]
fn a_seed_gives_one_trace_on_any_number_of_threads() {
    let workspace = Workspace::default();
    let plan = "plan velocityregulation --runs 5 --simulations 512";
    let summary = workspace.run_json(&format!("{plan} --threads 1 -o one.csv"));
    workspace.run_json(&format!("{plan} --threads 3 -o three.csv"));
    workspace.run_json(&format!("{plan} --seed 1 -o other.csv"));
    assert_eq!(workspace.read("one.csv"), workspace.read("three.csv"));
    assert_ne!(workspace.read("one.csv"), workspace.read("other.csv"));
    assert!(
        workspace
            .read("one.csv")
            .starts_with("run,step,action,p0,p1,p2\n")
    );
    assert_eq!(
        summary["simulations"],
        512 * (workspace.read("one.csv").lines().count() - 1)
    );
    workspace.assert_rejects("plan Tigre -o t.csv", &["did you mean `Tiger`"]);
}

/// For each step, whether it listens, and the difference between the two sides' observation counts,
/// which Bayes's rule derives from the belief.
fn parse_leads(trace: &str) -> Vec<(bool, u32)> {
    let parse_step = |row: &str| {
        let cells: Vec<&str> = row.split(',').collect();
        let left: f64 = cells[3].parse().unwrap();
        let lead = (left / (1.0 - left)).ln().abs() / (0.85_f64 / 0.15).ln();
        assert!(lead > 2.5 || (lead - lead.round()).abs() < 0.25, "{row}");
        (cells[2] == "listen", lead.round() as u32)
    };
    trace.lines().skip(1).map(parse_step).collect()
}

#[test]
fn a_shield_keeps_a_misconfigured_planner_from_opening_early() {
    let workspace = Workspace::default();
    workspace.write(
        "s.rules",
        "select listen when p_left <= 0.865 and p_right <= 0.865\n\
         select open_left when p_right >= 0.957\nselect open_right when p_left >= 0.957",
    );
    let plan = "plan Tiger --runs 60 --simulations 16384 --exploration 40";
    workspace.run_json(&format!("{plan} -o unshielded.csv"));
    workspace.run_json(&format!("{plan} --shield s.rules -o shielded.csv"));
    assert!(parse_leads(&workspace.read("unshielded.csv")).contains(&(false, 1)));
    assert!(
        parse_leads(&workspace.read("shielded.csv"))
            .iter()
            .all(|&(listens, lead)| listens == (lead < 2))
    );
    workspace.assert_rejects(
        "plan VelocityRegulation --shield s.rules -o v.csv",
        &["no input `p_left`"],
    );
    workspace.assert_rejects("plan Tiger --shield s.rules -o s.rules", &["is an input"]);
}

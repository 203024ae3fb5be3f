//! Input far past each stated limit is rejected, within limits on memory and on CPU time.
#![cfg(target_os = "linux")]

use treeforge_tests::Workspace;

/// 400 MB of address space, and ten seconds.
const RESOURCE_LIMITS: &str = "-v 400000 -t 10";
const POLICY_HEADER: &str = "inputs x actions a, b\n";

fn concatenate_items(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

/// Each case is a file's content, and a fragment of the expected error message.
fn assert_all_rejected(command: &str, cases: impl IntoIterator<Item = (String, &'static str)>) {
    let workspace = Workspace::default();
    workspace
        .write("p.policy", format!("{POLICY_HEADER} a"))
        .write("p.rules", "select a when x > least")
        .write("p.csv", "x,action\n1,a\n");
    let run = |file| {
        workspace.run_limited(
            RESOURCE_LIMITS,
            &format!("{} --threads 1", command.replace("FILE", file)),
        )
    };
    for (content, cause) in cases {
        workspace.write("large", content);
        run("large").assert_rejected(&["large", cause]);
    }
    run("/dev/zero").assert_rejected(&["/dev/zero", "limit"]);
}

#[test]
fn oversized_policies_are_rejected() {
    let full_tree = (0..18).fold("a".to_owned(), |subtree, _| {
        format!("if x<1 {{{subtree}}} else {{{subtree}}}")
    });
    let names = concatenate_items(500_000, |index| format!("n{index},"));
    assert_all_rejected(
        "show FILE",
        [
            (
                format!("{POLICY_HEADER}{full_tree}"),
                "32767 conditions and leaves",
            ),
            (
                format!("{POLICY_HEADER}{}", "if x<1 {".repeat(500_000)),
                "96 conditions",
            ),
            (
                format!("{POLICY_HEADER}{}", "if x<1 {a} else ".repeat(500_000)),
                "96 conditions",
            ),
            (
                format!("{POLICY_HEADER}if {}", "x+".repeat(500_000)),
                "255 terms",
            ),
            (format!("inputs {names}"), "255 inputs"),
            (format!("inputs x actions {names}"), "256 actions"),
            (format!("inputs x allowed {names}"), "limit of 32"),
            (format!("inputs {}", "x".repeat(5_000_000)), "100 bytes"),
        ],
    );
}

#[test]
fn oversized_rules_are_rejected() {
    assert_all_rejected(
        "rules fit FILE p.csv",
        [
            (
                format!("select a when {}", "(".repeat(500_000)),
                "limit of 64",
            ),
            (
                "select a when x > least\n".repeat(100_000),
                "1024 comparisons",
            ),
            (
                concatenate_items(200, |index| format!("select a when x > v{index}\n")),
                "128",
            ),
            (
                format!("select a when x > 1{}", "0".repeat(500_000)),
                "1000 digits",
            ),
        ],
    );
}

#[test]
fn oversized_traces_are_rejected() {
    let event = |index| {
        format!("<event><string key='action' value='a'/><int key='k{index}' value='1'/></event>")
    };
    assert_all_rejected(
        "rules fit p.rules FILE",
        [
            (
                concatenate_items(50_000, |index| format!("c{index},")) + "action\n",
                "4096 columns",
            ),
            (
                format!(
                    "x,action\n{}",
                    concatenate_items(100_000, |index| format!("1,a{index}\n"))
                ),
                "256 actions",
            ),
            (
                format!("x,action\n1,\"{}", "a\n".repeat(2_000_000)),
                "1 MiB",
            ),
            (
                format!("<log>{}", "<trace>".repeat(500_000)),
                "100 elements",
            ),
            (format!("<log a='{}", "x".repeat(5_000_000)), "1 MiB"),
            (
                format!("<log><trace>{}", concatenate_items(50_000, event)),
                "4096 columns",
            ),
        ],
    );
    assert_all_rejected("decide p.policy FILE", [("x".repeat(5_000_000), "1 MiB")]);
}

#[test]
fn oversized_settings_are_rejected() {
    assert_all_rejected(
        "evolve CartPole-v1 --config FILE --out run",
        [(format!("seed = {}", "[".repeat(100_000)), "recursion")],
    );
}

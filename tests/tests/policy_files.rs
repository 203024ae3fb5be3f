//! `.policy` files as people write, mistype and save them.

use treeforge_tests::Workspace;

const CAR: &str = "# A comment.
env MountainCar-v0   # and another
inputs x in [-1.2, 0.6], v
actions left, coast, right

if v < 0 {
    if x > -0.9 { left } else { right }
} else if 0.5*x - 14*v >= -0.03 {
    left
} else {
    right
}
";

#[test]
fn show_gives_the_size_and_the_papers_complexity() {
    let output = Workspace::default()
        .write("car.policy", CAR)
        .run_json("show car.policy");
    assert_eq!(output["splits"], 3);
    assert_eq!(output["complexity"], 17.8 + 17.8 + 20.5);
}

#[test]
fn encodings_and_line_endings_do_not_change_the_policy() {
    let workspace = Workspace::default();
    let expected = workspace
        .write("clean.policy", CAR)
        .run_json("show clean.policy");
    let utf16: Vec<u8> = format!("\u{feff}{CAR}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let latin1_comment = [b"# caf\xe9\n", CAR.as_bytes()].concat();
    let texts = [
        format!("\u{feff}{CAR}"),
        CAR.replace('\n', "\r\n"),
        CAR.replace('\n', "\r"),
        CAR.replace(' ', "\t"),
        CAR.replace(' ', "\u{a0}"),
        CAR.replace("-0.9", "\u{2212}0.9"),
        CAR.replace("if", "IF").replace("inputs", "Inputs"),
        CAR.trim_end().to_owned(),
    ];
    for bytes in texts
        .map(String::into_bytes)
        .into_iter()
        .chain([utf16, latin1_comment])
    {
        assert_eq!(
            workspace
                .write("saved.policy", bytes)
                .run_json("show saved.policy"),
            expected
        );
    }
}

#[test]
fn syntax_errors_are_reported_with_their_position() {
    let workspace = Workspace::default();
    let deep = format!("inputs x actions a {}", "if x < 0 { ".repeat(100_000));
    for (text, expected_fragments) in [
        (
            CAR.replace("14*v", "14*vv"),
            &["bad.policy:8:22", "unknown input `vv`", "did you mean `v`"][..],
        ),
        (
            CAR.replace("{ right }", "{ rigth }"),
            &["bad.policy:7:", "did you mean `right`"],
        ),
        (
            CAR.replace(" else { right }", ""),
            &["bad.policy:8:1", "`else`"],
        ),
        (
            CAR.replace("-0.9", "1e39"),
            &["bad.policy:7:12", "too large"],
        ),
        (
            CAR.replace("-0.9", "-0,9"),
            &["bad.policy:7:14", "found `,`"],
        ),
        (
            CAR.replace("coast", "left"),
            &["bad.policy:4:15", "declared twice"],
        ),
        (
            CAR.replace("[-1.2, 0.6]", "[0.6, -1.2]"),
            &["bad.policy:3:13", "range is empty"],
        ),
        (
            CAR.replace("v < 0", "v + 1 < 0"),
            &["bad.policy:6:8", "one number on the right"],
        ),
        (
            format!("{CAR} left"),
            &["bad.policy:13:2", "end of the file"],
        ),
        (
            "inputs x outputs a in [0, 1], b in [0, 1] a = x".into(),
            &["bad.policy:1:", "b = "],
        ),
        (String::new(), &["bad.policy:1:1", "the file ends here"]),
        (deep, &["bad.policy:1:", "limit of 96"]),
    ] {
        workspace
            .write("bad.policy", text)
            .assert_rejects("show bad.policy", expected_fragments);
    }
    workspace.assert_rejects("show absent.policy", &["absent.policy"]);
}

#[test]
fn a_policy_must_match_its_plants_interface() {
    let workspace = Workspace::default();
    workspace
        .write("car.policy", CAR)
        .write("swapped.policy", CAR.replace("x in [-1.2, 0.6], v", "v, x"));
    workspace.assert_rejects(
        "eval car.policy --env MountinCar-v0",
        &["did you mean `MountainCar-v0`"],
    );
    workspace.assert_rejects(
        "eval car.policy --env cartpole-v1",
        &["car.policy", "x, v, theta, omega"],
    );
    workspace.assert_rejects(
        "eval swapped.policy",
        &["swapped.policy", "in order, `x, v`"],
    );
}

//! Reading and writing traces: `decide`, `trace`, CSV as people save it, and XES.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use treeforge::trace::Trace;
use treeforge_tests::Workspace;

const POLICY: &str = "env MountainCar-v0\ninputs x, v\nactions left, coast, right\n\
    if v < 0 { left } else if x > 0.25 { coast } else { right }";

const XES: &str = r#"<log><trace>
    <event><float key="x" value="0.5"/><float key="v" value="-0.5"/></event>
    <event><float key="x" value="0.5"/><int key="v" value="0"/></event>
    <event><float key="x" value="0.25"/><boolean key="v" value="true"/></event>
    </trace></log>"#;

fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn run_decide(csv: impl AsRef<[u8]>) -> String {
    let workspace = Workspace::default();
    let output = workspace
        .write("p.policy", POLICY)
        .write("in.csv", csv)
        .run("decide p.policy in.csv");
    assert_eq!(output.status, Some(0), "{output:?}");
    output.stdout
}

#[track_caller]
fn assert_rejected(csv: impl AsRef<[u8]>, expected_fragments: &[&str]) {
    let workspace = Workspace::default();
    workspace
        .write("p.policy", POLICY)
        .write("in.csv", csv)
        .assert_rejects("decide p.policy in.csv", expected_fragments);
}

fn load_trace(content: &str) -> treeforge::Result<Trace> {
    let workspace = Workspace::default();
    Trace::load(workspace.write("log", content).path("log"))
}

fn get_column(trace: &Trace, name: &str) -> Vec<f64> {
    trace
        .get_numbers(trace.find_column(name).unwrap())
        .unwrap()
        .to_vec()
}

#[test]
fn every_saved_form_gives_the_same_decisions() {
    let utf16: Vec<u8> = "\u{feff}x\tv\r\n0.5\t-0.5\r\n0.5\t0\r\n0.25\t1\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for csv in [
        &b"x,v\n0.5,-0.5\n0.5,0\n0.25,1\n"[..],
        b"v,note,x\n-0.5,\"a, b\",0.5\n0,caf\xe9,0.5\n1,,0.25",
        b"\xef\xbb\xbfX;V\r\n0,5;-0,5\r\n;\r\n0,5;0\r\n\r\n0,25;1\r\n",
        b"sep=;\nRig 4, second day\n\nX (m);V (m/s);\n0,5;-0,5;\n0,5;0;\n0,25;1;\n",
        b"\"x\",\"v\"\r\n\"0,5\",\"-0,5\"\r\n\"0,5\",\"0\"\r\n\"0,25\",\"1\"\r\n",
        b"x , v\r0.5 , -5e-1\r0.5 , 0\r0.25 , 1\r",
        b"x,v\n0.5,-0.5\n# paused\nx,v\n0.5,0\n0.25,1\n",
        b"\"n\", \"x (m)\", \"v\"\n\"1\", \"0.5\", \"-0.5\"\n\"2\", \"0.5\", \"0\"\n\"3\", \"0.25\", \"1\"\n",
        b"x,v,note\n0.5,-0.5,\"one, two,\nthree, four\"\n0.5,no,\n0.25,on,\n",
        &[&b"a title\n".repeat(300)[..], b"x,v\n0.5,-0.5\n0.5,0\n0.25,1\n"].concat(),
        &utf16,
        XES.as_bytes(),
        &compress(XES.as_bytes()),
        &compress(b"x,v\n0.5,-0.5\n0.5,0\n0.25,1\n"),
    ] {
        assert_eq!(
            run_decide(csv),
            "left\ncoast\nright\n",
            "{}",
            String::from_utf8_lossy(csv)
        );
    }
}

#[test]
fn cells_are_rounded_once_and_may_be_nan() {
    // Through an f64, this becomes the tie between two f32 values and rounds down to 0.25.
    assert_eq!(
        run_decide("x,v\n0.25000001490116119384765625001,0\nNaN,nan\n0,-inf\n"),
        "coast\nright\nleft\n"
    );
}

#[test]
fn invalid_files_are_rejected_with_the_position() {
    assert_rejected("Rig 4\nx,v\nm,m/s\n0,1\n", &["row 3", "holds units"]);
    assert_rejected(
        "x,v\r\n1,2\r\n\r\n1,abc\r\n",
        &["in.csv", "row 4", "`v`", "`abc`"],
    );
    assert_rejected("x,v\n1,2\n3", &["row 3", "`v`", "empty"]);
    assert_rejected("x,v\n0,5,0,25\n", &["row 2", "4 cells"]);
    assert_rejected("x\tv\n0.5\t1,234\n", &["row 2", "thousands"]);
    assert_rejected("x,v\n1e39,0\n", &["row 2", "too large"]);
    assert_rejected("x,vv\n1,2\n", &["no column `v`", "`vv`"]);
    assert_rejected("x,v,v\n1,2,3\n", &["columns 2 and 3"]);
    assert_rejected("x,v,note\n1,2,\"open\n3,4,\n", &["row 2", "quote"]);
    assert_rejected(
        format!("x,v\n1,{}\n", "2".repeat(2 << 20)),
        &["row 2", "limit"],
    );
    assert_rejected("\n\n", &["empty"]);
    assert_rejected(
        "x,v,note\n1,2,\"6 ft\n3,4,ok\n5,6,2\" bolt\n",
        &["row 2", "quote", "row 4"],
    );
    assert_rejected("x,v\n1 m,2\n", &["row 2", "`1 m`", "unit"]);
    assert_rejected("0.5,1\n0.25,2\n", &["no header row"]);
    assert_rejected("x v\n0.5 1\n", &["separated by spaces"]);
    assert_rejected("x=1,v=2\nx=3,v=4\n", &["its own name"]);
    assert_rejected("{\"x\": 1}\n{\"x\": 2}\n", &["JSON"]);
    assert_rejected("at,tag,value\n1,x,2\n1,v,3\n", &["long format"]);
    assert_rejected("x,v\n\"r1\",1,2\n", &["row name"]);
    assert_rejected(b"\xf5\xee\xe4,v\n1,2\n", &["not UTF-8"]);
}

#[test]
fn json_is_one_object_even_when_a_row_is_invalid() {
    let workspace = Workspace::default();
    workspace.write(
        "p.policy",
        "inputs x  outputs a in [-1, 1], b in [0, 9]  a = 2*x, b = 3",
    );
    workspace
        .write("good.csv", "x\n0,25\n4\n")
        .write("bad.csv", "x\n1\nq\n");
    assert_eq!(
        workspace.run("decide p.policy good.csv").stdout,
        "0.5,3\n1,3\n"
    );
    assert_eq!(
        workspace.run_json("decide p.policy good.csv"),
        json!({"decisions": [[0.5, 3.0], [1.0, 3.0]], "rows": 2})
    );
    let failed: serde_json::Value =
        serde_json::from_str(&workspace.run("decide p.policy bad.csv --json").stdout).unwrap();
    assert!(failed["error"].as_str().unwrap().contains("row 3"));
}

#[test]
fn a_missing_value_never_shifts_the_later_decisions() {
    let workspace = Workspace::default();
    workspace.write(
        "p.policy",
        "inputs x  actions a, b  if x < 0 { a } else { b }",
    );
    for log in ["x\n1\n\"\"\n-1\n", "x\n1\n\n-1\n", "x\r\n1\r\n\r\n-1\r\n"] {
        workspace
            .write("in.csv", log)
            .assert_rejects("decide p.policy in.csv", &["row 3", "`x`"]);
    }
    workspace.write("in.csv", "x\n1\nx\n-1\n\n\n");
    assert_eq!(workspace.run("decide p.policy in.csv").stdout, "b\na\n");
    let output = workspace
        .write("in.csv", "x,y\n1,1\n,\n-1,1\n,\n")
        .run("decide p.policy in.csv");
    assert!(output.stderr.contains("no decision: 1"), "{output:?}");
}

#[test]
fn decisions_show_action_values_and_integer_outputs() {
    let workspace = Workspace::default();
    workspace
        .write("in.csv", "x\n-2.5\n0.6\n9\n")
        .write(
            "a.policy",
            "inputs x  actions down = -1, up = 5  if x < 0 { down } else { up }",
        )
        .write("o.policy", "inputs x  outputs n in [-3, 3] integer  n = x");
    assert_eq!(
        workspace.run("decide a.policy in.csv").stdout,
        "down\nup\nup\n"
    );
    assert_eq!(
        workspace.run("decide a.policy in.csv --values").stdout,
        "-1\n5\n5\n"
    );
    assert_eq!(
        workspace.run_json("decide a.policy in.csv"),
        json!({"decisions": ["down", "up", "up"], "rows": 3, "action_values": {"down": -1, "up": 5}})
    );
    assert_eq!(workspace.run("decide o.policy in.csv").stdout, "-2\n1\n3\n");
}

#[test]
fn a_fixed_point_blob_decides_on_quantized_inputs() {
    let workspace = Workspace::default();
    workspace
        .write(
            "p.policy",
            "inputs x in [-1000, 1000]  actions a, b  if x > 0 { b } else { a }",
        )
        .write("in.csv", "x\n1e-9\n500\n")
        .run_json("emit p.policy --fixed --to blob -o p.blob");
    assert_eq!(workspace.run("decide p.policy in.csv").stdout, "b\nb\n");
    assert_eq!(workspace.run("decide p.blob in.csv").stdout, "a\nb\n");
}

#[test]
fn xes_is_decoded_as_it_declares() {
    let log = b"<?xml version='1.0' encoding='windows-1252'?><log><trace>\
        <event><string key='action' value='p\xe2te'/></event>\
        <event><string key='action' value='p\xe8te'/></event></trace></log>";
    let workspace = Workspace::default();
    let trace = Trace::load(workspace.write("log", log).path("log")).unwrap();
    assert_eq!(trace.actions(), ["pâte", "pète"]);
}

#[test]
fn a_second_header_with_other_columns_is_rejected() {
    for second in ["b,a,action\n3,4,go", "a,b,c,action\n3,4,5,go"] {
        let error = load_trace(&format!("a,b,action\n1,2,go\n{second}\n")).unwrap_err();
        assert!(
            error.to_string().contains("row 3 is a second header"),
            "{error}"
        );
    }
}

#[test]
fn a_recorded_trace_replays_to_the_same_decisions() {
    let workspace = Workspace::default();
    let recorded = workspace
        .write("p.policy", POLICY)
        .run_json("trace p.policy --episodes 5 -o t.csv");
    assert_eq!(
        recorded["steps"],
        workspace.run_json("eval p.policy --episodes 5")["steps"]
    );
    let text = workspace.read("t.csv");
    assert!(text.starts_with("run,step,action,x,v\n0,0,"));
    let actions: Vec<&str> = text
        .lines()
        .skip(1)
        .map(|row| row.split(',').nth(2).unwrap())
        .collect();
    assert_eq!(json!(actions.len()), recorded["steps"]);
    assert_eq!(
        workspace.run_json("decide p.policy t.csv")["decisions"],
        json!(actions)
    );
    workspace.assert_rejects("trace p.policy -o p.policy", &["is an input"]);
}

#[test]
fn runs_come_from_their_column_or_from_the_step_count() {
    assert_eq!(
        load_trace("run,action\nb,go\n,go\na,go\nb,go\n")
            .unwrap()
            .runs(),
        [0, 0, 1, 0]
    );
    assert_eq!(
        load_trace("step,action\n0,go\n1,go\n0,go\n")
            .unwrap()
            .runs(),
        [0, 0, 1]
    );
    assert_eq!(load_trace("action,x\ngo,1\ngo,0\n").unwrap().runs(), [0, 0]);
}

fn format_event(belief: &[(&str, u32)], rest: &str) -> String {
    let counts: String = belief
        .iter()
        .map(|(state, count)| format!(r#"<int key="{state}" value="{count}"/>"#))
        .collect();
    format!(r#"<event><list key="belief">{counts}</list>{rest}</event>"#)
}

#[test]
fn xes_beliefs_become_fractions_and_unseen_states_are_zero() {
    let log = format!(
        r#"<log xmlns="rttp://x"><string key="problem" value="tiger"/><trace>{}</trace><trace>{}</trace></log>"#,
        format_event(
            &[("tiger left", 5)],
            r#"<string key="action" value="open right"/>"#
        ),
        format_event(
            &[("tiger left", 1), ("tiger right", 3)],
            r#"<string key="action" value="listen"/>"#
        ),
    );
    let trace = load_trace(&log).unwrap();
    assert_eq!(trace.actions(), ["open_right", "listen"]);
    assert_eq!(get_column(&trace, "p_left"), [1.0, 0.25]);
    assert_eq!(get_column(&trace, "p_right"), [0.0, 0.75]);
    assert_eq!(get_column(&trace, "run"), [0.0, 1.0]);

    let message = |log: &str| load_trace(log).unwrap_err().to_string();
    assert!(message(log.trim_end_matches("</log>")).contains("truncated"));
    assert!(message(&log.replace(r#""3""#, r#""x""#)).contains("trace 2, event 1"));
    assert!(message(&format!("<log>{}", "<a>".repeat(100_000))).contains("limit"));
}

#[test]
fn xes_velocity_states_give_the_current_segments_difficulty() {
    // 729 is 01000000 in base 3, and 1458 is 02000000.
    let rest = r#"<int key="action" value="2"/><int key="segment" value="1"/>"#;
    let trace = load_trace(&format!(
        r#"<log><string key="problem" value="obstacle avoidance"/><trace>{}</trace></log>"#,
        format_event(&[("0", 3), ("2187", 2), ("729", 2), ("1458", 1)], rest)
    ))
    .unwrap();
    assert_eq!(trace.actions(), ["fast"]);
    assert_eq!(
        ["p0", "p1", "p2"].map(|name| get_column(&trace, name)[0]),
        [0.625, 0.25, 0.125]
    );
}

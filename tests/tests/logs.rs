//! `distill` reports every column, row or label of a log that it drops or merges, and uses no
//! leaked column.

use serde_json::{Value, json};
use treeforge::planner::Random;
use treeforge::policy::{Decision, Policy};
use treeforge_tests::Workspace;

const DISTILL: &str = "distill log.csv -o d.policy --max-splits 5";

/// A CSV log whose rows `format_row` writes from their index and a level between 0 and 100.
fn build_log(
    header: &str,
    row_count: usize,
    mut format_row: impl FnMut(usize, f64) -> String,
) -> String {
    let mut random = Random::new(3, 0);
    let rows = (0..row_count).map(|row| format_row(row, random.below(1000) as f64 / 10.0) + "\n");
    format!("{header}\n{}", rows.collect::<String>())
}

fn choose_action(level: f64) -> &'static str {
    if level < 40.0 { "fill" } else { "hold" }
}

fn run_distill(log: impl AsRef<[u8]>, options: &str) -> (Value, Policy) {
    let workspace = Workspace::default();
    let output = workspace
        .write("log.csv", log)
        .run_json(&format!("{DISTILL} {options}"));
    (output, workspace.read("d.policy").parse().unwrap())
}

#[track_caller]
fn assert_rejected(log: impl AsRef<[u8]>, expected_fragments: &[&str]) {
    Workspace::default()
        .write("log.csv", log)
        .assert_rejects(DISTILL, expected_fragments);
}

/// A log of `level`, its action, and before them one more column.
fn build_log_with_column(heading: &str, format_cell: impl Fn(usize) -> String) -> String {
    build_log(&format!("{heading},level,action"), 120, |row, level| {
        format!("{},{level},{}", format_cell(row), choose_action(level))
    })
}

type Signal = fn(f64) -> f64;

#[test]
fn clocks_row_numbers_and_ids_are_inputs_only_when_named() {
    let cases: [(&str, Signal); 16] = [
        ("simtime", |row| 3.0 + row.sqrt()),
        ("t_s", |row| 3.0 + row.sqrt()),
        ("time_since_boot", |row| 3.0 + row.sqrt()),
        ("loop_count", |row| (row + 200.0) % 256.0),
        ("j", |row| 7000.0 + 100.0 * row + row * 7.0 % 23.0),
        ("trial", |row| (row / 20.0).floor() * 13.0 % 7.0),
        ("userid", |row| row * 13.0 % 5.0),
        ("Timestamp", |row| row * 37.0 % 101.0),
        ("t", |row| row.sqrt()),
        ("loopMillis", |row| row * row),
        ("stamp", |row| 1.9e12 + row * row),
        ("c0", |row| row * 7.0 % 120.0),
        ("aika", |row| row * 0.25),
        ("cnt", |row| 500.0 + 20.0 * row + row % 2.0),
        ("operator_id", |row| row * 13.0 % 5.0),
        ("done", |row| f64::from(row % 30.0 == 29.0)),
    ];
    for (heading, signal) in cases {
        let log = build_log_with_column(heading, |row| signal(row as f64).to_string());
        let (output, _) = run_distill(&log, "");
        assert_eq!(output["inputs"], json!(["level"]), "{heading}");
        assert_eq!(output["omitted_columns"][0]["column"], heading);
        assert_eq!(
            run_distill(&log, &format!("--inputs {heading}")).0["inputs"],
            json!([heading])
        );
    }
}

#[test]
fn sensors_that_ramp_or_have_a_clocks_word_stay_inputs() {
    let cases: [(&str, Signal); 10] = [
        ("line_ph", |row| 4.0 + row.sqrt()),
        ("batch_size", |row| row * 13.0 % 5.0),
        ("hour", |row| row * 7.0 % 24.0),
        ("oven_temp", |row| row),
        ("q (l/min)", |row| row * 0.5),
        ("ph", |row| 4.0 + row * 0.025),
        ("silt", |row| row + (row * 7.0 % 5.0) / 8.0),
        ("time_since_fill", |row| row % 40.0),
        ("id", |row| row.sin()),
        ("next_gate", |row| row.cos()),
    ];
    for (heading, signal) in cases {
        let log = build_log_with_column(heading, |row| format!("{:.4}", signal(row as f64)));
        assert_eq!(
            run_distill(log, "").0["omitted_columns"],
            json!([]),
            "{heading}"
        );
    }
}

#[test]
fn the_next_state_is_omitted_and_the_previous_one_is_kept() {
    for (header, expected) in [
        ("level,result,action", json!(["level"])),
        ("level,level_next,action", json!(["level"])),
        ("level[k-1],level,action", json!(["level_k_1", "level"])),
        (
            "level_delayed,level,action",
            json!(["level_delayed", "level"]),
        ),
        ("prev_level,level,action", json!(["prev_level", "level"])),
    ] {
        let mut previous = 50.0;
        let log = build_log(header, 120, |_, level| {
            let present = std::mem::replace(&mut previous, level);
            format!("{present},{level},{}", choose_action(present))
        });
        assert_eq!(run_distill(log, "").0["inputs"], expected, "{header}");
    }
    let log = build_log("level,action,pump", 120, |_, level| {
        format!("{level},{},{}", choose_action(level), level < 40.0)
    });
    assert_eq!(
        run_distill(log, "").0["omitted_columns"],
        json!([{"column": "pump", "reason": "a copy of the action"}])
    );
}

#[test]
fn an_outcome_is_left_out_by_its_name_even_if_no_row_repeats_it() {
    for heading in ["level[k+1]", "level_after", "new_level", "cost"] {
        let log = build_log(&format!("level,action,{heading}"), 120, |row, level| {
            format!(
                "{level},{},{}",
                choose_action(level),
                level + (row as f64).sin()
            )
        });
        assert_eq!(
            run_distill(log, "").0["inputs"],
            json!(["level"]),
            "{heading}"
        );
    }
}

#[test]
fn the_text_lists_used_and_omitted_columns() {
    let log = build_log_with_column("shift", |row| ["day", "night"][row % 2].into());
    let text = Workspace::default()
        .write("log.csv", log)
        .run(DISTILL)
        .stdout;
    assert!(
        text.contains("# Inputs: level\n") && text.contains("# Left out `shift`: text"),
        "{text}"
    );
}

#[test]
fn a_column_with_many_unreadable_cells_is_named() {
    let sparse = build_log_with_column("ph", |row| {
        if row % 4 == 0 {
            format!("{}.5", row % 7)
        } else {
            String::new()
        }
    });
    assert_rejected(&sparse, &["`ph`", "90 of 120", "--exclude ph"]);
    assert_eq!(run_distill(&sparse, "--exclude ph").0["rows"], 120);
    let (output, _) = run_distill(&sparse, "--inputs ph,level");
    assert_eq!(
        (&output["rows"], &output["skipped_rows"][0]["count"]),
        (&json!(30), &json!(90))
    );

    assert_rejected(
        build_log_with_column("mass", |row| format!("{} kg", row % 7)),
        &["`mass`", "unit"],
    );
    let grouped = build_log_with_column("mass", |row| {
        if row == 50 {
            "\"2,400\"".into()
        } else {
            format!("{}", row % 7)
        }
    });
    assert_rejected(grouped, &["row 52", "`mass`", "thousands"]);
    let offline = build_log_with_column("mass", |row| {
        if row < 90 {
            "offline".into()
        } else {
            format!("{}", row % 7)
        }
    });
    assert_rejected(offline, &["`mass`", "`offline`"]);
}

#[test]
fn a_switch_is_an_input() {
    let log = build_log("lid,action", 60, |_, level| {
        format!(
            "{},{}",
            if level < 40.0 { "ON" } else { "off" },
            choose_action(level)
        )
    });
    assert_eq!(run_distill(log, "").1.decide(&[1.0]), Decision::Action(0));
}

#[test]
fn a_few_invalid_rows_are_skipped_and_counted() {
    let log = build_log("action,level", 100, |row, level| match row {
        10 => "watchdog reset".into(),
        20 | 21 => format!("N/A,{level}"),
        30 => "fill,-9.9e37".into(),
        40 => "hold,-9999".into(),
        50 => "fill,1fill,2".into(),
        _ => format!("{},{level}", choose_action(level)),
    });
    let (output, policy) = run_distill(log, "");
    let counts: Vec<Value> = (output["skipped_rows"].as_array().unwrap().iter())
        .map(|group| json!([group["reason"], group["count"]]))
        .collect();
    assert_eq!(
        json!(counts),
        json!([
            ["with no action", 2],
            ["with too many cells", 1],
            ["with no number in `level`", 1],
            ["with an overload or error code in `level`", 2]
        ])
    );
    assert_eq!(
        (&output["rows"], &output["splits"]),
        (&json!(94), &json!(1))
    );
    assert_eq!(policy.interface.controls.names(), ["fill", "hold"]);
}

#[test]
fn rules_fit_warns_of_skipped_rows() {
    let output = Workspace::default()
        .write("t.rules", "select a when x > limit")
        .write("log.csv", "x,action\n1,b\n2,NA\n3,a\n")
        .run("rules fit t.rules log.csv");
    assert!(
        output
            .stderr
            .contains("skipped 1 row with no action (row 3"),
        "{output:?}"
    );
}

#[test]
fn a_last_row_is_skipped_only_if_it_is_truncated() {
    let numbers = build_log("level,action_rate", 50, |_, level| {
        format!("{level},{:.0}", 300.0 + level)
    });
    let labels = build_log("level,action", 50, |_, level| {
        format!("{level},{}", choose_action(level))
    });
    for (log, last_row, expected) in [
        (&numbers, "7,30", 50),
        (&numbers, "7,307", 51),
        (&labels, "7,fi", 50),
        (&labels, "7,fill", 51),
    ] {
        assert_eq!(
            run_distill(format!("{log}{last_row}"), "").0["rows"],
            expected,
            "{last_row}"
        );
    }
}

#[test]
fn repeated_titles_are_not_steps() {
    let segment = build_log("Rate,10,10\nat,level,action", 40, |_, level| {
        format!(",{level},{}", u8::from(level < 40.0))
    });
    let (output, policy) = run_distill(segment.repeat(2), "");
    assert_eq!(output["rows"], 80);
    assert_eq!(policy.interface.controls.names(), ["action_0", "action_1"]);
}

#[test]
fn logged_integers_and_booleans_keep_their_values() {
    for (labels, expected) in [
        (
            ["5", "0", "2"],
            "actions action_0 = 0, action_2 = 2, action_5 = 5\n",
        ),
        (
            ["1", "-1", "0"],
            "actions action_minus_1, action_0, action_1 in [-1, 1]\n",
        ),
        (["TRUE", "FALSE", "TRUE"], "actions FALSE, TRUE\n"),
        (
            ["trim+", "trim-", "trim"],
            "actions trim, trim_minus, trim_plus\n",
        ),
    ] {
        let log = build_log("level,action", 90, |_, level| {
            format!("{level},{}", labels[(level / 34.0) as usize])
        });
        let text = run_distill(log, "").1.to_string();
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn merged_spellings_are_reported_and_undecodable_ones_rejected() {
    let (output, _) = run_distill("x,action\n1,go\n2,Go\n3,go\n4,stop\n", "");
    assert_eq!(output["merged_labels"], json!([["go", "Go"]]));
    assert_rejected(
        b"x,action\n1,\xe4\xe0\n2,\xed\xe5\n3,\xe4\xe0\n",
        &["row 2", "not UTF-8"],
    );
}

#[test]
fn columns_with_one_name_can_be_chosen() {
    let log = build_log("Level (top),Level (sump),action", 90, |row, level| {
        format!("{},{level},{}", row % 7, choose_action(level))
    });
    assert_eq!(
        run_distill(&log, "").0["inputs"],
        json!(["Level_top", "Level_sump"])
    );
    assert_eq!(
        run_distill(&log, "--inputs level_sump").0["inputs"],
        json!(["Level_sump"])
    );
}

#[test]
fn an_xes_string_is_text_and_trace_attributes_are_listed() {
    let events = build_log(
        "<log><trace><float key='budget' value='3'/>",
        40,
        |row, level| {
            let action = choose_action(level);
            format!(
                "<event><string key='action' value='{action}'/><float key='level' value='{level}'/><string key='clerk' value='{}'/></event>",
                row % 3
            )
        },
    );
    let (output, _) = run_distill(events + "</trace></log>", "");
    assert_eq!(output["inputs"], json!(["level"]));
    let omitted = output["omitted_columns"].to_string();
    assert!(
        omitted.contains("clerk") && omitted.contains("budget"),
        "{omitted}"
    );
}

#[test]
fn a_log_beyond_a_plants_output_range_is_not_that_plants() {
    let log = build_log("x,v,action_force", 90, |row, level| {
        format!(
            "{:.4},{:.4},{}",
            level / 200.0,
            (row % 7) as f64 / 100.0,
            level.round()
        )
    });
    let (output, policy) = run_distill(log, "");
    assert_eq!(output["env"], Value::Null);
    assert!(policy.interface.controls.outputs()[0].range.high > 90.0);
}

#[test]
fn a_rare_action_gets_a_leaf_unless_it_is_noise() {
    let build_rare_log = |is_explained: bool| {
        build_log("level,heat,action", 6000, |row, level| {
            // One burst, which lies in a single block of the log.
            let is_rare = (3005..3011).contains(&row);
            let heat = row * 37 % 50 + if is_rare && is_explained { 100 } else { 0 };
            format!(
                "{level},{heat},{}",
                if is_rare {
                    "trip"
                } else {
                    choose_action(level)
                }
            )
        })
    };
    for seed in 0..4 {
        let (output, policy) = run_distill(build_rare_log(true), &format!("--seed {seed}"));
        assert_eq!(
            (&output["splits"], &output["unreachable_actions"]),
            (&json!(2), &json!([]))
        );
        for level in [10.0, 90.0] {
            assert_eq!(policy.decide(&[level, 120.0]), Decision::Action(2));
        }
    }
    let (output, _) = run_distill(build_rare_log(false), "");
    assert_eq!(
        (&output["splits"], &output["unreachable_actions"]),
        (&json!(1), &json!(["trip"]))
    );
}

#[test]
fn a_rare_action_with_two_conditions_gets_its_leaves() {
    let log = build_log("level,heat,load,action", 20_000, |row, level| {
        let (heat, load) = (row * 37 % 101, row * 53 % 103);
        let action = if heat > 96 && load > 98 {
            "trip"
        } else {
            choose_action(level)
        };
        format!("{level},{heat},{load},{action}")
    });
    let (_, policy) = run_distill(log, "--grammar orthogonal");
    assert_eq!(policy.decide(&[70.0, 98.0, 100.0]), Decision::Action(2));
    assert_eq!(policy.decide(&[70.0, 98.0, 50.0]), Decision::Action(1));
}

#[test]
fn a_second_front_replaces_the_first_and_preserves_other_files() {
    let workspace = Workspace::default();
    let log = build_log("level,action", 200, |_, level| {
        format!("{level},{}", (level / 25.0) as u8)
    });
    workspace
        .write("log.csv", log)
        .run_json(&format!("{DISTILL} --front front"));
    let annotated = format!("# Keep.\n{}", workspace.read("front/02-splits.policy"));
    workspace
        .write(
            "front/best.policy",
            workspace.read("front/03-splits.policy"),
        )
        .write("front/02-splits.policy", annotated)
        .run_json("distill log.csv -o d.policy --max-splits 1 --front front");
    let entries = std::fs::read_dir(workspace.path("front")).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(
        names,
        [
            "00-splits.policy",
            "01-splits.policy",
            "02-splits.policy",
            "best.policy"
        ]
    );
}

#[test]
fn a_wide_log_gives_only_the_informative_inputs() {
    let header: String = (0..80).map(|column| format!("s{column},")).collect();
    let build_wide_log = |decide: fn(f64) -> String| {
        let mut random = Random::new(5, 0);
        build_log(&format!("{header}action"), 600, |_, _| {
            let values: Vec<f64> = (0..80)
                .map(|_| random.below(200) as f64 / 100.0 - 1.0)
                .collect();
            let cells: String = values.iter().map(|value| format!("{value:.2},")).collect();
            cells + &decide(values[7] - 0.5 * values[61])
        })
    };
    let (output, policy) = run_distill(build_wide_log(|sum| (sum > 0.0).to_string()), "");
    let inputs: Vec<usize> = policy
        .tree
        .conditions()
        .flat_map(|condition| &condition.terms)
        .map(|term| term.input)
        .collect();
    assert_eq!(inputs, [7, 61], "{output}");
    let (_, policy) = run_distill(build_wide_log(|sum| format!("{sum:.4}")), "");
    assert!(
        policy.to_string().contains("action = s7 - 0.5*s61"),
        "{policy}"
    );
}

//! `report`, and `show --as`.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;
use treeforge::envs::{Controls, Plant, Signal, Spec, Step};
use treeforge::policy::Policy;
use treeforge::report::{Subject, html};
use treeforge::rollout::{Fidelity, PlantDescription, Pool, Simulator, Stepwise};
use treeforge_tests::{CommandOutput, Workspace, get_binary_path};

const SWING: &str = "env MountainCar-v0
inputs x, v
actions left, coast, right
if v > 0 { right } else { left }";

const BALANCE: &str = "env CartPole-v1
inputs x, v, theta, omega
actions left, right
if 0.02*x + 0.1*v + theta + 0.3*omega < 0 { left } else { right }";

fn render_page(workspace: &Workspace, arguments: &str) -> String {
    workspace.run_json(&format!("report {arguments} -o page.html"));
    workspace.read("page.html")
}

/// The text between `before` and the next `after`.
#[track_caller]
fn extract_between<'a>(page: &'a str, before: &str, after: &str) -> &'a str {
    let rest = page.split_once(before).expect(before).1;
    rest.split_once(after).expect(after).0
}

fn parse_number(page: &str, before: &str) -> f64 {
    extract_between(page, before, " ").parse().unwrap()
}

/// The cells of each row of the table in the card `title`.
fn parse_table<'a>(page: &'a str, title: &str) -> Vec<Vec<&'a str>> {
    let rows = extract_between(page, &format!("<h3>{title}</h3>"), "</table>").split("<tr>");
    let parse_row = |row: &'a str| {
        let cells = row.split("<td>").skip(1);
        cells
            .map(|cell| extract_between(cell, "", "</td>"))
            .collect()
    };
    rows.skip(2).map(parse_row).collect()
}

/// The headline of each answer on the first screen.
fn extract_headlines(page: &str) -> Vec<&str> {
    let parts = page.split("<p class=\"headline\">").skip(1);
    parts
        .map(|part| extract_between(part, "", "</p>"))
        .collect()
}

/// Runs each command on `page` in a shell, and returns the JSON results.
fn run_commands(workspace: &Workspace, page: &str) -> Vec<Value> {
    let run_command = |markup: &str| {
        let entities = [
            ("&quot;", "\""),
            ("&#x27;", "'"),
            ("&lt;", "<"),
            ("&gt;", ">"),
            ("&amp;", "&"),
        ];
        let command = (entities.into_iter()).fold(
            extract_between(markup, "", "</pre>").to_owned(),
            |text, (entity, character)| text.replace(entity, character),
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{command} --json")]);
        let output = CommandOutput::from_command(shell.current_dir(workspace.path("")));
        assert_eq!(output.status, Some(0), "{command}: {output:#?}");
        serde_json::from_str(&output.stdout).unwrap()
    };
    let commands = page.split("<pre class=\"command\">").skip(1);
    commands.map(run_command).collect()
}

/// A heater whose temperature moves halfway to the output at each step. On odd seeds a disturbance
/// keeps it oscillating. The reward is 1 while the output is from 2 to 4.
#[derive(Default)]
struct Heater {
    /// Whether no episode has the disturbance.
    is_deterministic: bool,
    max_step_count: AtomicU32,
}

struct HeaterEpisode {
    temperature: f32,
    disturbance: f32,
    step_count: u32,
}

impl Plant for &Heater {
    type Episode = HeaterEpisode;

    fn spec(&self) -> Spec {
        Spec {
            name: "Heater",
            inputs: const { &[Signal::within("temperature", 100.0)] },
            controls: Controls::Outputs(const { &[Signal::within("power", 10.0)] }),
            max_steps: 40,
            step_nanos: 5.0,
        }
    }

    fn reset(&self, seed: u64) -> HeaterEpisode {
        HeaterEpisode {
            temperature: 0.0,
            disturbance: 5.0 * f32::from(seed % 2 == 1 && !self.is_deterministic),
            step_count: 0,
        }
    }

    fn observe(&self, episode: &HeaterEpisode, inputs: &mut [f32]) {
        inputs[0] = episode.temperature;
    }

    fn step(&self, episode: &mut HeaterEpisode, action: &[f32]) -> Step {
        episode.disturbance = -episode.disturbance;
        episode.temperature = episode.temperature.midpoint(action[0]) + episode.disturbance;
        episode.step_count += 1;
        (self.max_step_count).fetch_max(episode.step_count, Ordering::Relaxed);
        Step {
            reward: f64::from((2.0..=4.0).contains(&action[0])),
            ended: false,
        }
    }
}

/// A plant that must not run past its step limit.
struct StrictLimit<S>(S);

impl<S: Simulator> Simulator for StrictLimit<S> {
    fn description(&self) -> &PlantDescription {
        self.0.description()
    }

    fn allows_longer_episodes(&self) -> bool {
        false
    }

    fn create_pool(&self, fidelity: Fidelity) -> treeforge::Result<Box<dyn Pool + '_>> {
        self.0.create_pool(fidelity)
    }
}

fn render_heater_page(plant: &dyn Simulator, controls: &str, max_steps: Option<u32>) -> String {
    let policy: Policy = format!("inputs temperature outputs power in {controls}")
        .parse()
        .unwrap();
    let subject = Subject::new(&policy, "heater.policy");
    html(&subject.with_plant(plant, max_steps, None).unwrap()).unwrap()
}

#[test]
fn printed_commands_reproduce_the_mean_and_the_worst_episode() {
    let workspace = Workspace::default();
    let name = "-it's a $car.policy";
    workspace.write(name, SWING.replace("env MountainCar-v0", ""));
    let options = "--env MountainCar-v0 --no-verify --noise 0.3 --max-steps 400 -o page.html";
    let mut command = workspace.build_command(&format!("report {options} --"));
    assert_eq!(
        CommandOutput::from_command(command.arg(name)).status,
        Some(0)
    );
    let page = workspace.read("page.html");

    let [all, worst, trace, _verify] = &run_commands(&workspace, &page)[..] else {
        panic!("expected four commands");
    };
    let mean = all["mean"].as_f64().unwrap();
    assert_eq!(
        extract_between(&page, "Mean return ", " "),
        format!("{mean:.2}")
    );
    let expected = parse_number(&page, "episodes returns ");
    assert!(worst["mean"] == expected && trace["mean"] == expected && expected < -130.0);
    assert!(page.contains(&format!(
        "{} of 1000 episodes terminated",
        all["terminated_count"]
    )));
    let noise_rows = parse_table(&page, "Return against sensor noise");
    workspace.write("swing.policy", SWING);
    let nominal =
        workspace.run_json("eval swing.policy --max-steps 400 --episodes 256 --noise 0.3");
    let terminated_count = nominal["terminated_count"].to_string();
    assert!(noise_rows.contains(&vec!["0.3", "0 ± 0", "nominal", "–", &terminated_count]));
    let [baseline, noisier] = ["0.3", "0.5"].map(|level| {
        let command = format!("eval swing.policy --max-steps 400 --episodes 256 --noise {level}");
        workspace.run_json(&command)["mean"].as_f64().unwrap()
    });
    let row = noise_rows.iter().find(|row| row[0] == "0.5").unwrap();
    let change = parse_number(row[1], "");
    assert!((change - (noisier - baseline)).abs() < 0.1, "{row:?}");
}

#[cfg(unix)]
#[test]
fn a_runs_page_covers_all_of_its_episodes_and_repeats_it_with_the_same_program() {
    let workspace = Workspace::default();
    workspace.write("start.policy", SWING);
    std::os::unix::fs::symlink(get_binary_path(), workspace.path("my tool")).unwrap();
    let evolve = "'./my tool' evolve MountainCar-v0 --budget 2e6 --from start.policy --out 'a run'";
    let mut shell = Command::new("sh");
    let output =
        CommandOutput::from_command(shell.args(["-c", evolve]).current_dir(workspace.path("")));
    assert_eq!(output.status, Some(0), "{output:#?}");
    let run = treeforge::run::Run::load(&workspace.path("a run")).unwrap();
    assert!(run.summary.episodes > 1000);

    let page = workspace.read("a run/report.html");
    assert_eq!(page.matches("./my tool").count(), 4);
    let results = run_commands(&workspace, &page);
    assert_eq!(results[0]["episodes"], run.summary.episodes);
    assert_eq!(results[0]["mean"], run.summary.mean);
    assert_eq!(results[3]["policy"], run.policy.to_string());

    let plant = treeforge::rollout::Plants::built_in()
        .open("MountainCar-v0")
        .unwrap();
    let conditions = treeforge::rollout::Conditions::exact(&*plant);
    let seeds = 0..run.summary.episodes;
    let outcomes = treeforge::rollout::run_episodes(&*plant, &run.policy, seeds, &conditions);
    let returns = outcomes
        .unwrap()
        .into_iter()
        .map(|outcome| outcome.episode_return);
    assert_eq!(results[1]["mean"], returns.reduce(f64::min).unwrap());

    let mut command = workspace.build_command("report --no-verify -o again.html");
    assert_eq!(
        CommandOutput::from_command(command.arg("a run")).status,
        Some(0)
    );
    let again = workspace.read("again.html");
    for (before, after) in [("Mean return", "</p>"), ("The worst of", "</li>")] {
        assert_eq!(
            extract_between(&again, before, after),
            extract_between(&page, before, after)
        );
    }
    assert_eq!(page.to_lowercase().matches("mean return ").count(), 1);
    assert!(extract_headlines(&page)[0].ends_with(" the --from policy"));
}

#[test]
fn the_command_of_a_run_with_a_config_file_repeats_it() {
    let workspace = Workspace::default();
    workspace.write("mine.toml", "[paper]\npopulation = 20\ngenerations = 2\n");
    let run = workspace.run_json("evolve CartPole-v1 --method paper --config mine.toml --out run");
    let results = run_commands(&workspace, &workspace.read("run/report.html"));
    assert_eq!(results[3]["settings"], run["settings"]);
    assert_eq!(results[3]["policy"], run["policy"]);
}

#[test]
fn the_margins_on_the_page_are_those_of_eval() {
    let workspace = Workspace::default();
    workspace.write("swing.policy", SWING);
    let page = render_page(&workspace, "swing.policy --no-verify");
    let episode_count = parse_number(&page, "of its scale, on ");
    let evaluate_threshold = |threshold: &str| {
        workspace.write(
            "moved.policy",
            SWING.replace("> 0", &format!("> {threshold}")),
        );
        let result = workspace.run_json(&format!("eval moved.policy --episodes {episode_count}"));
        result["mean"].as_f64().unwrap()
    };
    let baseline = evaluate_threshold("0");
    let tolerance: f64 = extract_between(&page, "a loss of ", ",").parse().unwrap();
    assert!((tolerance + 0.01 * parse_number(&page, "Mean return ")).abs() < 0.01);

    let row = &parse_table(&page, "How far each constant can move")[0];
    let (low, high) = row[2].split_once(" to ").unwrap();
    for threshold in [low, high] {
        assert!(
            evaluate_threshold(threshold) >= baseline - tolerance,
            "{row:?}"
        );
    }
    let change = evaluate_threshold(extract_between(row[3], "", " ")) - baseline;
    assert!(
        change < -tolerance && (change - parse_number(row[3], "(")).abs() < 0.1,
        "{row:?}"
    );
    assert!(page.contains("largest loss is with v stuck") && page.contains("does not read x"));
}

#[test]
fn constants_are_ranked_by_their_nearer_edge() {
    // 3.95 has no margin upwards and a large one downwards; 3 has a medium one on both sides.
    let controls = "[-10, 10] if temperature > 3 { power = 3 } else { power = 3.95 }";
    let page = render_heater_page(&Stepwise::new(&Heater::default()), controls, None);
    let rows = parse_table(&page, "How far each constant can move");
    let ranking: Vec<_> = rows.iter().map(|row| [row[1], row[4]]).collect();
    assert_eq!(
        ranking,
        [["3.95", "1% of 10"], ["3", "20% of 10"], ["3", "–"]]
    );
    assert!(page.contains("the tightest is the offset of power in “power = 3.95”: at 4.05"));
}

#[test]
fn only_episodes_that_settle_are_counted_at_the_policys_own_output() {
    let heater = Heater::default();
    for (controls, expected) in [
        ("[-10, 10] power = 3.25", "3.25"),
        ("[-10, 2.5] power = 3.25", "2.5"),
        ("[-10, 10] integer power = 3.25", "3"),
    ] {
        let page = render_heater_page(&Stepwise::new(&heater), controls, Some(100));
        assert_eq!(
            parse_table(&page, "Settling")[0][2..4],
            ["50 of 100", expected]
        );
        assert!(page.contains("Only the 50 episodes in which all inputs settle"));
    }
}

#[test]
fn a_plant_runs_past_its_step_limit_only_if_it_allows_that_or_the_user_asks() {
    for (max_steps, expected, has_figure) in [
        (None, 40, false),
        (Some(8), 40, true),
        (Some(55), 55, false),
    ] {
        let heater = Heater::default();
        let plant = StrictLimit(Stepwise::new(&heater));
        let page = render_heater_page(&plant, "[-10, 10] power = 3", max_steps);
        assert_eq!(heater.max_step_count.into_inner(), expected);
        assert_eq!(page.contains("Far past the step limit"), has_figure);
    }
    let page = render_heater_page(
        &Stepwise::new(&Heater::default()),
        "[-10, 10] power = 3",
        None,
    );
    assert!(page.contains("With a limit of 800 steps") && page.contains("steps changes by 0 ± 0"));
}

#[test]
fn identical_episodes_are_named_as_one_scenario() {
    let heater = Heater {
        is_deterministic: true,
        ..Heater::default()
    };
    for (heater, expected) in [(heater, true), (Heater::default(), false)] {
        let page = render_heater_page(&Stepwise::new(&heater), "[-10, 10] power = 3", None);
        assert!(page.contains("Each of the 1000 episodes returns 40."));
        assert_eq!(page.contains("covers one scenario"), expected);
    }
}

#[test]
fn a_fixed_point_blob_is_reported_with_the_devices_arithmetic() {
    // The wide range makes the step of `v` 1/64, which delays each change of direction.
    let coarse = SWING.replace("inputs x, v", "inputs x in [-2, 2], v in [-400, 400]");
    let policy: Policy = coarse.parse().unwrap();
    let options = treeforge::emit::Options {
        fixed: true,
        ..treeforge::emit::Options::new(treeforge::emit::Backend::Blob)
    };
    let workspace = Workspace::default();
    workspace.write(
        "coarse.blob",
        treeforge::emit::emit(&policy, &options).unwrap(),
    );
    workspace.write("coarse.policy", coarse);
    let page = render_page(&workspace, "coarse.blob");
    let [fixed, float] = ["blob", "policy"].map(|extension| {
        workspace.run_json(&format!("eval coarse.{extension}"))["mean"]
            .as_f64()
            .unwrap()
    });
    assert!(fixed < float - 5.0, "{fixed} {float}");
    assert_eq!(
        extract_between(&page, "Mean return ", " "),
        format!("{fixed:.2}")
    );
    assert!(page.contains("Return against sensor noise"));
    for claim in [
        "How far each constant",
        "Dependence on each input",
        "The same decisions",
    ] {
        assert!(!page.contains(claim), "{claim}");
    }
}

#[test]
fn inapplicable_figures_are_omitted() {
    let workspace = Workspace::default();
    let without_plant = SWING.replace("env MountainCar-v0", "");
    for (policy, has_score, holds_a_state) in [
        (BALANCE, true, true),
        (SWING, true, false),
        (&without_plant, false, false),
    ] {
        workspace.write("a.policy", policy);
        let page = render_page(&workspace, "a.policy --no-verify");
        assert!(page.contains("Decision regions"));
        assert_eq!(page.contains("Return against sensor noise"), has_score);
        assert_eq!(page.contains("Far past the step limit"), holds_a_state);
        assert_eq!(page.contains("<h3>Settling"), holds_a_state);
    }
}

#[test]
fn threads_do_not_change_the_page() {
    let workspace = Workspace::default();
    workspace.write("a.policy", BALANCE);
    let [one, three] = [1, 3].map(|threads| {
        render_page(
            &workspace,
            &format!("a.policy --no-verify --threads {threads}"),
        )
    });
    assert!(one == three);
}

#[test]
fn markup_in_a_files_name_or_text_stays_text() {
    let workspace = Workspace::default();
    let name = "<img>\"'&.policy";
    workspace.write(name, SWING.replace("MountainCar-v0", "<img>"));
    let page = render_page(&workspace, &format!("{name} --no-verify"));
    assert!(!page.contains("<img>") && page.contains("env &lt;img&gt;"));
}

#[test]
fn a_runs_verification_is_valid_only_while_its_files_are_unchanged() {
    let workspace = Workspace::default();
    workspace.run_json("evolve MountainCar-v0 --budget 2e7 --out run");
    for page in [
        workspace.read("run/report.html"),
        render_page(&workspace, "run"),
    ] {
        for part in [
            "Progress",
            "(this policy)",
            "policy.blob: agrees",
            "treeforge evolve MountainCar-v0",
        ] {
            assert!(page.contains(part), "{part}");
        }
    }
    workspace.assert_rejects("report run -o run/best.policy", &["is an input"]);

    workspace.write("run/best.policy", SWING.replace("> 0", "> 0.0123"));
    let edited = render_page(&workspace, "run --no-verify");
    assert!(edited.contains("No back end was verified") && !edited.contains("treeforge evolve"));
    assert!(render_page(&workspace, "run").contains("The same decisions as the host"));
}

/// A first-order lag with a pole at 0.5, whose actuator is `ACTUATOR`.
const LAG: &str = "plant Lag
period 2
max_steps 80
outputs u in [-40, 40]
param target = uniform(1, 2)
state level = 0
state first_u = 0
input y = level
input r = target
input load = 3*target
next first_u = if time < 1 { u } else { first_u }
next level = 0.5*level + 0.5*(ACTUATOR)
reward -abs(level - target)
constraint level <= 2.6";

/// In closed loop, the error halves and changes its sign at each step.
const PROPORTIONAL: &str = "inputs y, r, load  outputs u in [-40, 40]  u = 3*r - 2*y";
/// In closed loop, the level approaches 0.9 times the target, with a pole at 0.5.
const FEEDFORWARD: &str = "inputs y, r, load  outputs u in [-40, 40]  u = 0.9*r";

fn create_lag_workspace() -> Workspace {
    let workspace = Workspace::default();
    workspace
        .write(
            "lag.plant",
            LAG.replace("ACTUATOR", "u").replace("constraint", "#"),
        )
        .write("limited.plant", LAG.replace("ACTUATOR", "u"))
        .write("fast.policy", PROPORTIONAL)
        .write("slow.policy", FEEDFORWARD);
    workspace
}

#[test]
fn the_first_screen_compares_with_the_baseline_as_compare_does() {
    let workspace = create_lag_workspace();
    let options = "--no-verify --episodes 50 -o page.html --env";
    let result = workspace.run_json(&format!(
        "report fast.policy --baseline slow.policy {options} lag.plant"
    ));
    let page = workspace.read("page.html");
    assert_eq!(
        extract_headlines(&page),
        [
            "Better than slow.policy",
            "No constraint set, no termination",
            "50 episodes",
            "At most 3 operations"
        ]
    );
    let compared = &run_commands(&workspace, &page)[0]["results"];
    assert_eq!(result["baseline"]["mean"], compared[0]["mean"]);
    assert_eq!(result["difference"], compared[1]["difference"]);
    let row = &parse_table(&page, "Actuator activity")[2];
    for (cell, result) in [(row[1], &compared[1]), (row[2], &compared[0])] {
        let expected = result["activity"][0]["mean_change"].as_f64().unwrap();
        assert!(
            (cell.parse::<f64>().unwrap() - expected).abs() <= 0.005 * expected,
            "{row:?}"
        );
    }

    // Only fast.policy overshoots past the limit.
    for (policy, baseline, plant, status, expected) in [
        (
            "slow",
            "fast",
            "lag",
            0,
            ["Worse than fast.policy", "No constraint set"],
        ),
        (
            "slow",
            "slow",
            "lag",
            0,
            ["The same as slow.policy", "No constraint set"],
        ),
        (
            "slow",
            "fast",
            "limited",
            0,
            ["Lower return than fast.policy", "No violation"],
        ),
        (
            "fast",
            "slow",
            "limited",
            1,
            ["Higher return than slow.policy", "1 constraint violated"],
        ),
    ] {
        let command =
            format!("report {policy}.policy --baseline {baseline}.policy {options} {plant}.plant");
        assert_eq!(workspace.run(&command).status, Some(status));
        let page = workspace.read("page.html");
        let headlines = extract_headlines(&page);
        assert!(
            headlines[0] == expected[0] && headlines[1].starts_with(expected[1]),
            "{headlines:?}"
        );
    }
}

#[test]
fn step_responses_have_the_figures_of_the_closed_loops_poles() {
    let workspace = create_lag_workspace();
    let arguments = "fast.policy --baseline slow.policy --env lag.plant --no-verify --episodes 20";
    let detected = render_page(&workspace, arguments);
    assert_eq!(detected.matches("<h3>Step responses of").count(), 1);
    assert!(detected.contains("How y follows r"));
    assert_eq!(
        parse_table(&detected, "Step responses of y")[1][1..],
        ["50% (50%)", "0% (0%)"]
    );

    // From a target of 1 to 2, the error of fast.policy is within 0.125 after 4 steps.
    let named = render_page(
        &workspace,
        &format!("{arguments} --track level=target,0.125"),
    );
    let rows = parse_table(&named, "Step responses of level");
    assert_eq!(rows[2][1], "8 s (8 s)");
    assert!(
        rows[2][2].ends_with("(not settled)") && rows[3][1] == "20 of 20",
        "{rows:?}"
    );
    assert!(parse_number(rows[4][1], "") < 1e-6, "{rows:?}");
    assert!(
        (0.1..0.2).contains(&parse_number(rows[4][2], "")),
        "{rows:?}"
    );

    workspace.write("a.policy", BALANCE);
    assert!(
        !render_page(&workspace, "a.policy --no-verify --episodes 20").contains("Step responses")
    );
}

#[test]
fn delay_and_gain_error_change_the_return_as_they_do_in_the_plants_equations() {
    let workspace = create_lag_workspace();
    workspace.write("a.policy", FEEDFORWARD.replace("0.9*r", "1.5*r - 0.5*y"));
    let page = render_page(
        &workspace,
        "a.policy --env limited.plant --no-verify --episodes 40",
    );
    let evaluate = |actuator: &str| {
        workspace.write("changed.plant", LAG.replace("ACTUATOR", actuator));
        let output = workspace.run("eval a.policy --env changed.plant --episodes 40 --json");
        serde_json::from_str::<Value>(&output.stdout).unwrap()
    };
    let nominal = evaluate("u")["mean"].as_f64().unwrap();
    for (title, level, actuator) in [
        (
            "extra delay",
            "4",
            "if time < 1 { u } else if time < 7 { first_u } else { delay(u, 4) }",
        ),
        ("actuator gain", "0.8", "0.8*u"),
        ("actuator gain", "1.5", "1.5*u"),
    ] {
        let rows = parse_table(&page, &format!("Return against {title}"));
        let row = rows.iter().find(|row| row[0] == level).unwrap();
        let expected = evaluate(actuator);
        let change = expected["mean"].as_f64().unwrap() - nominal;
        assert!(
            (parse_number(row[1], "") / change - 1.0).abs() < 0.005,
            "{row:?} {change}"
        );
        assert_eq!(
            row[3],
            expected["constraints"][0]["violation_count"].to_string()
        );
    }
}

#[test]
fn an_unusable_baseline_or_tracked_signal_is_rejected() {
    let workspace = create_lag_workspace();
    workspace.write("swing.policy", SWING);
    for (options, expected) in [
        ("--baseline slow.policy", "needs a plant"),
        ("--track y=r", "needs a plant"),
        ("--env lag.plant --baseline swing.policy", "swing.policy"),
        ("--env lag.plant --track levl=r", "did you mean `level`?"),
        ("--env lag.plant --track y", "SIGNAL=SETPOINT"),
        ("--env lag.plant --track y=r,0", "positive"),
    ] {
        let command = format!("report fast.policy --no-verify -o page.html {options}");
        workspace.assert_rejects(&command, &[expected]);
    }
    let command = "report fast.policy --env lag.plant --baseline slow.policy -o slow.policy";
    workspace.assert_rejects(command, &["is an input"]);
}

#[test]
fn show_writes_graphs() {
    let workspace = Workspace::default();
    workspace.write(
        "a.policy",
        "inputs x_1, y  actions a, b  if 2*x_1 - y <= 1 { a } else { b }",
    );
    let run_show = |format_name: &str| {
        workspace
            .run(&format!("show a.policy --as {format_name}"))
            .stdout
    };
    assert_eq!(
        run_show("mermaid"),
        "flowchart TD
    n0[\"2#42;x#95;1 - y #60;= 1\"]
    n1([\"a\"])
    n0 -->|yes| n1
    n2([\"b\"])
    n0 -->|no| n2
"
    );
    assert!(
        run_show("dot").contains("n0 [label=\"2*x_1 - y <= 1\"]")
            && run_show("dot").contains("n0 -> n2 [label=\"no\"]")
    );
    assert!(run_show("svg").contains(">2*x_1 - y &lt;= 1</text>"));
}

//! FMUs as plants, and policies as FMUs. `tests/fmus/block.c` is the model.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use treeforge::fmu::{Options, open_plant};
use treeforge::policy::Policy;
use treeforge::rollout::{Conditions, PlantBackend, Plants, record_episodes, run_episodes};
use treeforge_tests::{CommandOutput, Workspace, get_binary_path, get_repository_root};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

const HEADER: &str = "period 0.5\nmax_steps 40\noutputs duty in [0, 1]\n";
const MODEL: &str = "model \"block.fmu\"
set model.gain = uniform(90, 120)
connect model.duty = duty
input temp = model.temp + normal(0, 0.1)
reward -abs(model.temp - 60)
";
const POLICY: &str = "inputs temp  outputs duty in [0, 1]
let integral = accumulate(60 - temp) in [-99, 99]  duty = 0.01*integral - 0.05*temp + 3";
const EVAL: &str = "eval pi.policy --env block.plant --episodes 40";

/// The values of the model's `fault` parameter.
#[derive(Clone, Copy)]
enum Fault {
    None,
    StepError,
    StepCrash,
    StepHang,
    StepDiscard,
    StepTerminate,
    Print,
    StaticState,
    ProcessState,
    FreeCrash,
    MemoryLeak,
    InstanceLimit,
    EnvironmentCrash,
}

type Entries = Vec<(String, Vec<u8>)>;

/// The files of the model for FMI `version`: its description, its library and its resource.
fn list_entries(version: usize) -> Entries {
    static ENTRIES: [OnceLock<Entries>; 2] = [const { OnceLock::new() }; 2];
    let build = || {
        let (sources, workspace) = (
            get_repository_root().join("tests/fmus"),
            Workspace::default(),
        );
        let mut command = Command::new("cc");
        command.args([
            "-shared",
            "-fPIC",
            &format!("-DFMI_VERSION={version}"),
            "-o",
        ]);
        let output = CommandOutput::from_command(
            command
                .arg(workspace.path("library"))
                .arg(sources.join("block.c")),
        );
        assert_eq!(output.status, Some(0), "{output:#?}");
        let (architecture, system) = (
            std::env::consts::ARCH,
            std::env::consts::OS.replace("macos", "darwin"),
        );
        let library = format!(
            "binaries/{architecture}-{system}/block.{}",
            std::env::consts::DLL_EXTENSION
        );
        vec![
            (
                "modelDescription.xml".into(),
                fs::read(sources.join(format!("block{version}.xml"))).unwrap(),
            ),
            (library, fs::read(workspace.path("library")).unwrap()),
            ("resources\\capacity.txt".into(), b"30".to_vec()),
        ]
    };
    ENTRIES[version - 2].get_or_init(build).clone()
}

fn write_archive(workspace: &Workspace, entries: &Entries) {
    let mut archive = ZipWriter::new(File::create(workspace.path("block.fmu")).unwrap());
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, bytes) in entries {
        archive.start_file(name, options).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap();
}

fn edit_description(version: usize, old: &str, new: &str) -> Entries {
    let mut entries = list_entries(version);
    let text = String::from_utf8(entries[0].1.clone()).unwrap();
    assert!(text.contains(old), "{old}");
    entries[0].1 = text.replace(old, new).into();
    entries
}

/// A directory with `block.fmu`, `pi.policy`, and `block.plant` with further `lines`.
fn create_workspace(version: usize, lines: &str) -> Workspace {
    let workspace = Workspace::default();
    write_archive(&workspace, &list_entries(version));
    workspace.write("block.plant", format!("{HEADER}{MODEL}{lines}"));
    workspace.write("pi.policy", POLICY);
    fs::create_dir(workspace.path("temporary files")).unwrap();
    workspace
}

/// As [`create_workspace`], with `fault` in the episodes whose gain exceeds `trigger`.
fn create_faulty_workspace(version: usize, fault: Fault, trigger: f32) -> Workspace {
    let lines = format!(
        "set model.fault = {}\nset model.trigger = {trigger}",
        fault as u8
    );
    create_workspace(version, &lines)
}

fn build_command(workspace: &Workspace, arguments: &str) -> Command {
    let mut command = workspace.build_command(arguments);
    command.env("TMPDIR", workspace.path("temporary files"));
    command
}

fn count_temporary_files(workspace: &Workspace) -> usize {
    fs::read_dir(workspace.path("temporary files"))
        .unwrap()
        .count()
}

/// Runs the command, and asserts that it leaves no temporary file.
fn run_command(workspace: &Workspace, arguments: &str) -> CommandOutput {
    let output = CommandOutput::from_command(&mut build_command(workspace, arguments));
    assert_eq!(count_temporary_files(workspace), 0, "{output:#?}");
    output
}

fn create_options() -> Options {
    Options {
        worker_program: Some(get_binary_path()),
        ..Options::default()
    }
}

#[test]
fn variables_of_every_type_follow_the_models_equations() {
    let inputs =
        "input y = TEMP + normal(0, 0.1)\ninput wall = WALL\ninput hot = HOT\ninput count = COUNT
        reward -abs(TEMP - 60)\nterminate when WALL > 59\nconstraint WALL <= 58";
    let replace_names = |names: [&str; 4]| {
        let pairs = ["TEMP", "WALL", "HOT", "COUNT"].into_iter().zip(names);
        pairs.fold(inputs.to_owned(), |text, (old, new)| text.replace(old, new))
    };
    let draws = "param gain = uniform(90, 120)\nparam start = uniform(15, 25)\n";
    let equations = format!(
        "{HEADER}{draws}{}\nstate x = start\nstate w = 20\nnext w = w + 0.1*(x - w)
        next x = x + (2*gain*duty - 2*(1 + (duty < 0.5))*(x - 10 - time))/60",
        replace_names(["x", "w", "x > 40", "time/period"])
    );
    let coupled = format!(
        "{HEADER}{draws}{}\nmodel \"block.fmu\"\nset model.gain = gain\nset model.temp = start
        set model.mode = 2\nconnect model.stage = 1.8\nconnect model.duty = duty
        connect model.fan = 7*(duty < 0.5)\nconnect model.ambient = 10 + time",
        replace_names([
            "model.temp",
            "model.wall.layer[ 1 ].temp",
            "model.is_hot",
            "model.\"step_count\""
        ])
    );
    let policy = "inputs y, wall, hot, count  outputs duty in [0, 1]  duty = 0.9 - 0.0123*count";
    let policy: Policy = policy.parse().unwrap();
    for version in [2, 3] {
        let workspace = create_workspace(version, "");
        workspace
            .write("a.plant", &coupled)
            .write("b.plant", &equations);
        let [actual, expected] = ["a.plant", "b.plant"].map(|name| {
            let plant = open_plant(&workspace.path(name), &create_options()).unwrap();
            let conditions = Conditions::exact(&*plant);
            let episodes = record_episodes(&*plant, &policy, 0..20, &conditions).unwrap();
            let outcomes = run_episodes(&*plant, &policy, 0..20, &conditions).unwrap();
            assert!(
                episodes
                    .iter()
                    .map(|episode| &episode.outcome)
                    .eq(&outcomes)
            );
            (plant.description().backend, episodes)
        });
        assert_eq!(
            (actual.0, expected.0),
            (PlantBackend::Fmu, PlantBackend::Equations)
        );
        for (actual, expected) in actual.1.iter().zip(&expected.1) {
            assert_eq!(actual.inputs.len(), expected.inputs.len());
            let [actual, expected] = [actual, expected]
                .map(|episode| [&episode.inputs[..], &episode.outcome.margins].concat());
            assert!(
                actual
                    .iter()
                    .zip(&expected)
                    .all(|(a, b)| (a - b).abs() < 1e-3),
                "{actual:?}\n{expected:?}"
            );
        }
    }
}

#[test]
fn a_constraint_reads_any_variable_alias_or_array_element() {
    let workspace = create_workspace(3, "set model.weights[2, 1] = 0.25\nsubsteps 4");
    let constraints = [
        "model.heat[1]-model.gain*duty",
        "model.heat[2]-0.25*model.heat[1]-model.sensor+20",
        "model.wall_temp-model.wall.layer[1].temp",
        "model.der(temp)*30-model.heat[1]+model.heat[2]",
        "model.step_count-8*time",
        "model.time-100-time",
    ];
    let options = constraints.map(|text| format!("--constraint abs({text})<=0.001"));
    let result = workspace.run_json(&format!("{EVAL} {}", options.join(" ")));
    assert_eq!(
        result["constraints"].as_array().unwrap().len(),
        constraints.len()
    );
    workspace.assert_rejects(
        &format!("{EVAL} --constraint model.tmp<=1"),
        &["did you mean `model.temp`?"],
    );
}

#[test]
fn every_command_runs_an_fmu_but_an_env_line_alone_does_not() {
    let workspace = create_workspace(2, "");
    let check = workspace.run_json("check-plant block.plant");
    assert_eq!(check["plant_backend"], "fmu");
    let run = workspace.run_json("evolve block.plant --budget 2e4 --out run");
    assert_eq!(run["plant_backend"], "fmu");
    assert!(
        workspace
            .read("run/report.html")
            .contains("--env block.plant")
    );
    for command in [
        "eval",
        "trace --episodes 5 -o log.csv",
        "report -o page.html",
    ] {
        let command = format!("{command} run/best.policy");
        // `report` does what it can without a plant.
        let output = workspace.run(&command);
        assert!(output.status == Some(2) || command.starts_with("report"));
        let is_explained = |text| output.stderr.contains(text);
        assert!(
            ["native code", "--env block.plant"]
                .into_iter()
                .all(is_explained),
            "{output:#?}"
        );
        workspace.run_json(&format!("{command} --env block.plant"));
    }
    workspace.run_json("compare run/best.policy pi.policy --env block.plant --episodes 5");
    let path = workspace.path("block.plant");
    assert!(Plants::built_in().open(path.to_str().unwrap()).is_err());
    workspace.assert_rejects("emit block.plant --to rust", &["`model` line"]);
}

#[test]
fn a_fixed_point_blob_runs_in_the_worker() {
    let workspace = create_workspace(2, "");
    workspace.write(
        "pi.policy",
        POLICY.replace("inputs temp", "inputs temp in [0, 150]"),
    );
    workspace.run_json("emit pi.policy --fixed -o pi.blob");
    let [float, fixed] = [EVAL, &EVAL.replace("pi.policy", "pi.blob")]
        .map(|command| workspace.run_json(command)["mean"].as_f64().unwrap());
    assert!(
        fixed != float && (fixed / float - 1.0).abs() < 0.01,
        "{fixed} {float}"
    );
}

#[test]
fn a_fault_names_the_first_seed_and_the_last_message() {
    for version in [2, 3] {
        for (fault, cause, message) in [
            (
                Fault::StepError,
                format!("returned fmi{version}Error from fmi{version}DoStep"),
                "its last message: the solver diverged at 102.5 s, step 5",
            ),
            (
                Fault::StepCrash,
                format!("crashed in fmi{version}DoStep"),
                "reading the table at 102.5 s, step 5\nit printed: about to crash",
            ),
            (
                Fault::StepDiscard,
                format!("fmi{version}Discard"),
                "the step is too long",
            ),
        ] {
            let workspace = create_faulty_workspace(version, fault, 116.0);
            let errors = [1, 4].map(|threads| {
                let output = run_command(&workspace, &format!("{EVAL} --threads {threads}"));
                output.assert_rejected(&[
                    "block.fmu failed on seed",
                    "after 5 steps",
                    &cause,
                    message,
                ]);
                output.stderr.split_once("error:").unwrap().1.to_owned()
            });
            assert_eq!(errors[0], errors[1]);
            let seed = errors[0]
                .split("seed ")
                .nth(1)
                .unwrap()
                .split(' ')
                .next()
                .unwrap();
            workspace.run_json(&EVAL.replace("40", seed));
            workspace.assert_rejects(&EVAL.replace("40", &format!("1 --seed {seed}")), &[&cause]);
        }
    }
}

#[test]
fn a_hung_call_times_out() {
    let workspace = create_faulty_workspace(3, Fault::StepHang, 116.0);
    let output = run_command(&workspace, &format!("{EVAL} --plant-timeout 2"));
    output.assert_rejected(&[
        "on seed",
        "did not return from fmi3DoStep within 2 s",
        "--plant-timeout",
    ]);
}

#[test]
fn a_killed_command_leaves_no_worker_and_no_directory() {
    let workspace = create_faulty_workspace(2, Fault::StepHang, 0.0);
    let mut child = build_command(&workspace, EVAL)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(child.stderr.take().unwrap())
        .read_line(&mut line)
        .unwrap();
    let worker_id = line.strip_prefix("waiting in process ").unwrap().trim();
    // An orphan that nothing reaps stays as a zombie.
    let is_running = || {
        let state =
            CommandOutput::from_command(Command::new("ps").args(["-o", "stat=", "-p", worker_id]));
        state.status == Some(0) && !state.stdout.contains('Z')
    };
    assert!(is_running() && count_temporary_files(&workspace) == 1);
    child.kill().and_then(|()| child.wait()).unwrap();
    let is_clean = |_| {
        std::thread::sleep(Duration::from_millis(100));
        !is_running() && count_temporary_files(&workspace) == 0
    };
    assert!((0..600).any(is_clean));
}

#[test]
fn the_model_can_terminate_an_episode() {
    for version in [2, 3] {
        let result = create_faulty_workspace(version, Fault::StepTerminate, 0.0).run_json(EVAL);
        assert_eq!(
            (&result["terminated_count"], &result["mean_length"]),
            (&40.into(), &6.0.into())
        );
    }
}

#[test]
fn outcomes_do_not_depend_on_earlier_episodes() {
    let evaluate = |workspace: &Workspace| {
        let output = run_command(workspace, &format!("{EVAL} --threads 2 --json"));
        assert_eq!(output.status, Some(0), "{output:#?}");
        output
    };
    let expected = evaluate(&create_faulty_workspace(2, Fault::None, 0.0));
    assert_eq!(expected.stderr, "");
    for (fault, note) in [
        (Fault::Print, "block is running, and read -1"),
        (Fault::StaticState, ""),
        (Fault::MemoryLeak, ""),
        (Fault::ProcessState, "each starts a new one"),
        (Fault::FreeCrash, "each starts a new one"),
        (Fault::InstanceLimit, "succeeded in a new process"),
    ] {
        let workspace = create_faulty_workspace(2, fault, 0.0);
        let actual = evaluate(&workspace);
        assert_eq!(actual.stdout, expected.stdout, "{note}");
        assert!(
            actual.stderr.contains(note) && actual.stderr.is_empty() == note.is_empty(),
            "{actual:#?}"
        );
        assert!(actual.stderr.lines().count() < 50 && !workspace.path("block.log").exists());
    }
    // Here the probe meets no fault, so only the declaration protects the results.
    let workspace = create_faulty_workspace(2, Fault::StaticState, 116.0);
    assert_ne!(evaluate(&workspace).stdout, expected.stdout);
    write_archive(
        &workspace,
        &edit_description(2, "Process=\"false", "Process=\"true"),
    );
    assert_eq!(evaluate(&workspace).stdout, expected.stdout);
    create_faulty_workspace(3, Fault::InstanceLimit, 0.0).run_json("check-plant block.plant");
}

#[test]
fn a_run_resumes_after_a_crash_unless_the_archive_has_changed() {
    let workspace = create_faulty_workspace(3, Fault::EnvironmentCrash, 119.7);
    let evolve = |options: &str| format!("evolve block.plant --budget 2e4 {options}");
    workspace.write(
        "block.plant",
        workspace.read("block.plant") + "\nstep_cost 1e-5",
    );
    workspace.run_json(&evolve("--out expected --threads 1"));
    let mut command = build_command(&workspace, &evolve("--out actual"));
    CommandOutput::from_command(command.env("BLOCK_CRASHES", "1"))
        .assert_rejected(&["on seed", "crashed"]);
    write_archive(
        &workspace,
        &edit_description(3, "modelName=\"block", "modelName=\"other"),
    );
    workspace.assert_rejects(&evolve("--out actual --resume"), &["has changed"]);
    write_archive(&workspace, &list_entries(3));
    workspace.run_json(&evolve("--out actual --resume --threads 3"));
    assert_eq!(
        workspace.read("actual/best.policy"),
        workspace.read("expected/best.policy")
    );
}

#[test]
fn a_wrong_variable_is_reported_at_its_position() {
    for (line, cause) in [
        ("let a = model.tmep", "did you mean `temp`?"),
        ("let a = model.label", "is a string"),
        ("let a = model.heat", "needs indices from [1] to [2]"),
        (
            "let a = model.weights[1,3]",
            "needs indices from [1, 1] to [2, 2]",
        ),
        ("set model.gain = 1", "already has a `set` line"),
        ("set model.size = 3", "structural parameter"),
        ("set model.is_hot = 1", "is computed by the FMU"),
        ("connect model.duty = 1", "already has a `connect` line"),
        ("connect model.gain = 1", "write `set`"),
        (
            "connect model.is_hot = 1",
            "its inputs include duty, fan, stage",
        ),
    ] {
        run_command(&create_workspace(3, line), EVAL).assert_rejected(&["block.plant:9:", cause]);
    }
}

#[test]
fn an_unusable_archive_is_rejected_before_anything_escapes() {
    let workspace = create_workspace(2, "");
    let replace_entry = |index: usize, name: &str, bytes: &[u8]| {
        let mut entries = list_entries(2);
        entries[index] = (name.to_owned(), bytes.to_vec());
        entries
    };
    let library = list_entries(2)[1].0.clone();
    let outside = workspace.path("escaped").display().to_string();
    for (entries, cause) in [
        (
            edit_description(2, "<CoSimulation", "<ModelExchange"),
            "only Model Exchange",
        ),
        (
            edit_description(2, "fmiVersion=\"2.0", "fmiVersion=\"1.0"),
            "FMI version 1.0",
        ),
        (
            edit_description(2, "</ModelVariables>", "</Model>"),
            "modelDescription.xml, line 24",
        ),
        (
            edit_description(2, "Reference=\"3\"", "Reference=\"x\""),
            "line 12: `valueReference`",
        ),
        (
            edit_description(2, "{block}", "{other}"),
            "returned no instance",
        ),
        (
            replace_entry(0, "block/modelDescription.xml", b""),
            "no modelDescription.xml",
        ),
        (
            replace_entry(1, "binaries/win32/block.dll", b""),
            "it has binaries for win32",
        ),
        (
            replace_entry(1, &library, b"no library"),
            "cannot be loaded",
        ),
        (
            replace_entry(2, "resources/../../../../escaped", b""),
            "leaves the archive",
        ),
        (
            replace_entry(2, "..\\..\\..\\escaped", b""),
            "leaves the archive",
        ),
        (replace_entry(2, &outside, b""), "leaves the archive"),
    ] {
        write_archive(&workspace, &entries);
        run_command(&workspace, EVAL).assert_rejected(&["block.fmu", cause]);
    }
    assert!(!workspace.path("escaped").exists());

    write_archive(&workspace, &list_entries(2));
    let bytes = fs::read(workspace.path("block.fmu")).unwrap();
    let last_header = bytes
        .windows(4)
        .rposition(|word| word == b"PK\x01\x02")
        .unwrap();
    let edit_bytes =
        |offset: usize, new: &[u8]| [&bytes[..offset], new, &bytes[offset + new.len()..]].concat();
    for (bytes, cause) in [
        (bytes[..bytes.len() / 2].to_vec(), "truncated or corrupt"),
        (edit_bytes(bytes.len() / 2, b"changed"), "is corrupt"),
        (
            edit_bytes(last_header + 24, &(3_u32 << 30).to_le_bytes()),
            "limit of 1 GiB",
        ),
    ] {
        workspace.write("block.fmu", bytes);
        run_command(&workspace, EVAL).assert_rejected(&["block.fmu", cause]);
    }
    fs::remove_file(workspace.path("block.fmu")).unwrap();
    workspace.assert_rejects(EVAL, &["block.plant:4:8", "cannot open block.fmu"]);
}

#[test]
fn identify_fits_the_models_parameters_around_those_that_it_rejects() {
    let workspace = create_workspace(3, "");
    let (mut log, mut temp) = ("time,duty,temp\n".to_owned(), 25.0);
    for step in 0..60 {
        let duty = f64::from(step % 30 < 20);
        log += &format!("{},{duty},{temp}\n", f64::from(step) / 2.0);
        temp += (80.0 * duty - (temp - 12.0)) / 60.0;
    }
    let template = format!(
        "{HEADER}model \"block.fmu\"\nparam ambient = ?(0, 30)\nset model.gain = ?(10, 300)
        set model.temp = uniform(15, 35)\nset model.fault = 1\nset model.trigger = 200\nstep_cost 1e-5
        connect model.duty = duty\nconnect model.ambient = ambient\ninput temp = model.temp\nreward 0"
    );
    workspace
        .write("log.csv", log)
        .write("block.plant", &template);
    fs::create_dir(workspace.path("out")).unwrap();
    let fit = workspace.run_json("identify block.plant log.csv -o out/fitted.plant");
    for (name, expected) in [("model.gain", 80.0), ("ambient", 12.0)] {
        assert!(
            (fit["parameters"][name].as_f64().unwrap() - expected).abs() < 0.05,
            "{fit}"
        );
    }
    workspace.run_json("eval pi.policy --env out/fitted.plant --episodes 2");
    workspace.write(
        "block.plant",
        template.replace("trigger = 200", "trigger = 0"),
    );
    workspace.assert_rejects("identify block.plant log.csv", &["returned fmi3Error"]);
}

#[test]
fn an_exported_policy_decides_as_the_host_does() {
    let declarations = "period 0.5  inputs x in [-9, 9], time in [-9, 9]";
    let outputs =
        "outputs x in [-2, 2] slew 0.5  let sum = accumulate(x) in [-3, 3]  x = sum - 0.3*time";
    let actions = "actions low = 5, high = -3  let last = previous(high)  if x + last - time < 0 { low } else { high }";
    let workspace = Workspace::default();
    for (version, law, options, reading) in [
        (2, outputs, "", "model.x_"),
        (3, outputs, "--fixed", "model.x_"),
        (
            3,
            actions,
            "",
            "model.action*model.high*(model.action_value == -3)",
        ),
    ] {
        workspace.write("law.policy", format!("{declarations} {law}"));
        workspace.run_json(&format!(
            "emit law.policy -o law.fmu --fmi-version {version} {options}"
        ));
        workspace.run_json(&format!("emit law.policy -o law.blob {options}"));
        // The FMU takes five steps a period, and must decide in only the first.
        let plant = format!(
            "{HEADER}substeps 5\nmodel \"law.fmu\"\nlet x = normal(0, 1)\nlet y = normal(0, 1)
            connect model.x = x\nconnect model.time = y\ninput a = x\ninput b = y\nreward {reading}"
        );
        workspace.write("law.plant", plant);
        let plant = open_plant(&workspace.path("law.plant"), &create_options()).unwrap();
        let idle: Policy = "inputs a, b  outputs duty in [0, 1]  duty = 0"
            .parse()
            .unwrap();
        let policy = Policy::load(workspace.path("law.blob")).unwrap();
        for episode in record_episodes(&*plant, &idle, 0..3, &Conditions::exact(&*plant)).unwrap() {
            let (mut state, mut expected) = (policy.controller().reset(), [0.0]);
            for (inputs, &actual) in episode.input_rows().zip(&episode.rewards) {
                (policy.controller()).write_action(&mut state, inputs, &mut expected);
                assert_eq!(actual, f64::from(expected[0]), "{law} {options}");
            }
        }
    }
    let mut command = workspace.build_command("emit law.policy -o law.fmu");
    let output = CommandOutput::from_command(command.env("CC", "no-such-compiler"));
    assert!(
        output.status == Some(0) && output.stderr.contains("no library"),
        "{output:#?}"
    );
    workspace.assert_rejects(
        "check-plant law.plant",
        &["it has no binaries", "compile its sources"],
    );
    workspace.assert_rejects(
        "emit law.policy -o law.fmu --name a<b",
        &["cannot be a prefix"],
    );
}

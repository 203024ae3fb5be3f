//! Output files behave as a compiler's do: pipes, appends, modes, links, and no stale temporary
//! files.
#![cfg(target_os = "linux")]

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};
use std::time::Duration;

use treeforge_tests::{CommandOutput, Workspace, get_binary_path};

const POLICY: &str =
    "env Pendulum-v1 inputs cos, sin, omega outputs torque in [-1, 1] torque = -omega";
const COMMANDS: [&str; 4] = [
    "emit p.policy --to c",
    "simplify p.policy",
    "trace p.policy --episodes 1",
    "plan Tiger --runs 1 --simulations 10",
];
const ENDLESS_TRACE: &str = "trace p.policy --episodes 1 --max-steps 4000000000";

fn create_workspace() -> Workspace {
    let workspace = Workspace::default();
    workspace.write("p.policy", POLICY);
    workspace
}

fn run_script(workspace: &Workspace, script: &str) -> CommandOutput {
    let mut command = Command::new("bash");
    command
        .args(["-euo", "pipefail", "-c", script])
        .arg(get_binary_path());
    let output = CommandOutput::from_command(command.current_dir(workspace.path("")));
    assert_eq!(output.status, Some(0), "{script}: {output:#?}");
    output
}

#[test]
fn open_descriptors_are_appended_to_and_carry_only_data() {
    let workspace = create_workspace();
    for command in COMMANDS {
        let data = run_script(&workspace, &format!("$0 {command} -o /dev/stdout | cat")).stdout;
        assert!(
            data.lines().count() > 1 && !data.contains("/dev/stdout:"),
            "{data}"
        );
        for redirection in ["/dev/stdout >>log", "- --json >>log", "/dev/fd/5 5>>log"] {
            workspace.write("log", "earlier\n");
            run_script(&workspace, &format!("$0 {command} -o {redirection}"));
            assert_eq!(
                workspace.read("log"),
                format!("earlier\n{data}"),
                "{redirection}"
            );
        }
        let script = format!("{{ echo a; $0 {command} -o /dev/stdout; echo b; }} >log");
        run_script(&workspace, &script);
        assert_eq!(workspace.read("log"), format!("a\n{data}b\n"));
    }
}

#[test]
fn a_replaced_file_keeps_its_mode_and_links_are_followed() {
    let workspace = create_workspace();
    workspace.write("private", "earlier");
    fs::set_permissions(workspace.path("private"), Permissions::from_mode(0o600)).unwrap();
    fs::create_dir(workspace.path("links")).unwrap();
    symlink("../private", workspace.path("links/existing")).unwrap();
    symlink("../created", workspace.path("links/dangling")).unwrap();
    symlink("cycle", workspace.path("cycle")).unwrap();
    for link in ["links/existing", "links/dangling"] {
        workspace.run_json(&format!("simplify p.policy -o {link}"));
        assert!(workspace.path(link).is_symlink());
    }
    assert!(workspace.read("private").contains("torque"));
    assert_eq!(workspace.read("private"), workspace.read("created"));
    let metadata = fs::metadata(workspace.path("private")).unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
    workspace.assert_rejects("simplify p.policy -o cycle", &["cycle", "symbolic links"]);
}

#[test]
fn a_killed_command_leaves_no_temporary_file() {
    let workspace = create_workspace();
    let mut command = workspace.build_command(&format!("{ENDLESS_TRACE} -o trace.csv"));
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let is_writing = |descriptor: fs::DirEntry| {
        fs::metadata(descriptor.path()).is_ok_and(|file| file.len() > 10_000)
            && fs::read_link(descriptor.path())
                .is_ok_and(|path| path.starts_with(workspace.path("")))
    };
    let descriptors = format!("/proc/{}/fd", child.id());
    while !fs::read_dir(&descriptors)
        .unwrap()
        .flatten()
        .any(is_writing)
    {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(5));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(fs::read_dir(workspace.path("")).unwrap().count(), 1);
}

#[test]
fn a_long_episode_is_streamed_and_stops_when_its_reader_does() {
    let workspace = create_workspace();
    let script = format!("ulimit -v 400000; $0 {ENDLESS_TRACE} --threads 1 -o - | head -n 201");
    let streamed = run_script(&workspace, &script);
    assert_eq!(streamed.stderr, "");
    workspace.run_json("trace p.policy --episodes 1 -o batch.csv");
    assert_eq!(streamed.stdout, workspace.read("batch.csv"));
}

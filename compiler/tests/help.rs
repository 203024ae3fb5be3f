//! The help of every command.

use std::process::Command;

fn help(command: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_treeforge"))
        .args(command)
        .arg("--help")
        .output()
        .unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_command_gives_an_example() {
    let overview = help(&[]);
    let listed = overview
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<&str> = listed.filter(|&command| command != "help").collect();
    assert!(commands.contains(&"evolve"));
    for command in commands {
        let text = help(&[command]);
        assert!(
            text.contains("Example") && text.contains(&format!("treeforge {command}")),
            "{text}"
        );
    }
}

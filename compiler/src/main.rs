//! The `treeforge` command.

fn main() -> std::process::ExitCode {
    treeforge::cli::main(treeforge::rollout::Plants::built_in())
}

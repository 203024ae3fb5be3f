//! The shell commands that a page prints.

use std::ops::Range;
use std::path::Path;

use treeforge_rollout::PlantBackend;
use treeforge_rollout::gym::is_gym_name;

use super::Subject;

/// The caption of every printed command. Python plants are also looked up in that directory.
pub(super) const WORKING_DIRECTORY_NOTE: &str =
    "Commands run in the working directory of the command that wrote this page.";

/// How the program was started, which the commands on a page repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invocation {
    /// The program's name or path. A program with its own plants is not `treeforge`.
    pub program: String,
    /// The options for `gym:` plants that the plant's name does not include, such as `--python`.
    pub plant_options: Vec<String>,
}

impl Default for Invocation {
    fn default() -> Self {
        Self {
            program: "treeforge".into(),
            plant_options: Vec::new(),
        }
    }
}

impl Invocation {
    /// The program with `arguments`, quoted for a POSIX shell. `env` is the plant that it opens.
    pub fn format_command(&self, arguments: &[String], env: Option<&str>) -> String {
        let plant_options = (self.plant_options.iter()).filter(|_| env.is_some_and(is_gym_name));
        let words = [&self.program].into_iter().chain(arguments);
        join_words(words.chain(plant_options).map(String::as_str))
    }
}

/// `words`, quoted for a POSIX shell.
pub fn join_words<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::try_join(words).unwrap_or_else(|cause| format!("# Not a valid command: {cause}"))
}

/// The words of each option that has a value.
pub fn format_options<const N: usize>(options: [(&str, Option<String>); N]) -> Vec<String> {
    (options.into_iter())
        .filter_map(|(option, value)| Some([option.to_owned(), value?]))
        .flatten()
        .collect()
}

/// `path` as an argument that is not parsed as an option.
pub fn format_path(path: &Path) -> String {
    let text = path.to_string_lossy();
    let prefix = if text.starts_with('-') { "./" } else { "" };
    format!("{prefix}{text}")
}

impl Subject<'_> {
    /// `subcommand` on the policy and its plant, followed by `options`.
    pub(super) fn format_command(&self, subcommand: &str, options: Vec<String>) -> String {
        let env = self.get_plant_name();
        let mut arguments = vec![subcommand.to_owned(), format_path(&self.path)];
        // A policy's `env` line alone neither imports a Python module nor loads an FMU.
        let is_fmu = (self.setup.as_ref())
            .is_some_and(|setup| setup.plant.description().backend == PlantBackend::Fmu);
        if let Some(name) = env
            .filter(|&name| is_fmu || is_gym_name(name) || self.policy.env.as_deref() != Some(name))
        {
            arguments.extend(["--env", name].map(str::to_owned));
        }
        arguments.extend(options);
        self.invocation.format_command(&arguments, env)
    }

    /// `subcommand` on the nominal episodes `seeds`, followed by `options`.
    pub(super) fn format_episode_command(
        &self,
        subcommand: &str,
        seeds: Range<usize>,
        options: &[&str],
    ) -> String {
        let mut words = self.list_episode_options(seeds, subcommand == "eval");
        words.extend(options.iter().map(|&word| word.to_owned()));
        self.format_command(subcommand, words)
    }

    /// `compare`, of the controller `baseline` and the policy on the first `episode_count` seeds.
    pub(super) fn format_comparison_command(&self, baseline: &str, episode_count: usize) -> String {
        let controllers = [Path::new(baseline), &self.path].map(format_path);
        let mut words = [&["compare".to_owned()], &controllers[..]].concat();
        words.extend(format_options([(
            "--env",
            self.get_plant_name().map(str::to_owned),
        )]));
        words.extend(self.list_episode_options(0..episode_count, true));
        // A Python controller needs the interpreter's options on any plant.
        words.extend_from_slice(&self.invocation.plant_options);
        self.invocation.format_command(&words, None)
    }

    fn get_plant_name(&self) -> Option<&str> {
        (self.setup.as_ref()).map(|setup| setup.plant.description().name.as_str())
    }

    fn list_episode_options(&self, seeds: Range<usize>, has_constraints: bool) -> Vec<String> {
        let Some(setup) = &self.setup else {
            return Vec::new();
        };
        let mut words = format_options([
            (
                "--max-steps",
                setup.max_steps.map(|steps| steps.to_string()),
            ),
            (
                "--noise",
                setup.noise_level.map(|level| level.abs().to_string()),
            ),
            ("--seed", Some(seeds.start.to_string())),
            ("--episodes", Some(seeds.len().to_string())),
        ]);
        for text in setup.added_constraints.iter().filter(|_| has_constraints) {
            words.extend(["--constraint", text].map(str::to_owned));
        }
        words
    }
}

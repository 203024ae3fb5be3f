//! The options that choose a plant and say how its episodes are run.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use treeforge_policy::{Interface, Output, Policy};
use treeforge_report::Invocation;
use treeforge_report::commands::{format_options, format_path};
use treeforge_rollout::{Conditions, PlantDescription, Simulator, gym, plant_file};

use super::Context;
use crate::run::{BackendChoice, CONSTRAINT_HELP, CONSTRAINT_SYNTAX};

/// How a plant is opened.
#[derive(clap::Args)]
pub(super) struct OpenArgs {
    /// A keyword argument for `gymnasium.make`, or a gymnax plant's parameter; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_keyword_argument, help_heading = GYM)]
    env_arg: Vec<(String, String)>,
    /// Names for the inputs, with commas between them
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = GYM)]
    input_names: Vec<String>,
    /// Names for the actions or outputs, with commas between them
    #[arg(long, value_name = "NAMES", value_delimiter = ',', help_heading = GYM)]
    action_names: Vec<String>,
    /// The interpreter [default: $TREEFORGE_PYTHON, the one that pip installed this for, the active virtual environment's, or python3]
    #[arg(long, value_name = "FILE", help_heading = GYM)]
    python: Option<PathBuf>,
    #[command(flatten)]
    timeout: TimeoutArgs,
    /// What a search runs the plant on; every score comes from Python [default: auto]
    #[arg(long, value_name = "BACKEND", ignore_case = true, help_heading = GYM)]
    pub(super) plant_backend: Option<BackendChoice>,
}

pub(super) const RETURNS_HELP: &str = "With --json, list the return of each scored episode";

/// How long a plant in another process may take.
#[derive(clap::Args)]
pub(super) struct TimeoutArgs {
    /// Fail if a Python plant or an FMU does not reply within this time
    #[arg(long, value_name = "SECONDS", default_value_t = gym::Options::default().timeout.as_secs(), value_parser = clap::value_parser!(u64).range(1..))]
    plant_timeout: u64,
}

impl TimeoutArgs {
    pub(super) fn to_fmu_options(&self) -> treeforge_fmu::Options {
        treeforge_fmu::Options {
            timeout: Duration::from_secs(self.plant_timeout),
            ..treeforge_fmu::Options::default()
        }
    }
}

const GYM: &str = "Options for gym: and gymnax: plants";

fn parse_keyword_argument(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
        .filter(|(key, _)| !key.is_empty())
        .ok_or("expected KEY=VALUE, such as g=9.81")
}

impl OpenArgs {
    /// This program as it was started, with the options that the plant's name does not include.
    pub(super) fn to_invocation(&self) -> Invocation {
        let join_names = |names: &[String]| (!names.is_empty()).then(|| names.join(","));
        let is_custom_timeout =
            self.timeout.plant_timeout != gym::Options::default().timeout.as_secs();
        let values = [
            ("--input-names", join_names(&self.input_names)),
            ("--action-names", join_names(&self.action_names)),
            ("--python", self.python.as_deref().map(format_path)),
            (
                "--plant-timeout",
                is_custom_timeout.then(|| self.timeout.plant_timeout.to_string()),
            ),
        ];
        Invocation {
            program: std::env::args_os().next().map_or_else(
                || Invocation::default().program,
                |program| program.to_string_lossy().into_owned(),
            ),
            plant_options: format_options(values),
        }
    }

    pub(super) fn to_options(&self) -> gym::Options {
        gym::Options {
            arguments: self.env_arg.clone(),
            input_names: self.input_names.clone(),
            action_names: self.action_names.clone(),
            python: self.python.clone(),
            timeout: Duration::from_secs(self.timeout.plant_timeout),
        }
    }

    /// Opens the plant that the user named on the command line.
    pub(super) fn open(&self, name: &str, context: &Context) -> anyhow::Result<Arc<dyn Simulator>> {
        self.open_with(name, context, gym::Environment::open)
    }

    /// As [`open`](Self::open), leaving the plant's faults for `check-plant` to report.
    pub(super) fn open_as_declared(
        &self,
        name: &str,
        context: &Context,
    ) -> anyhow::Result<Arc<dyn Simulator>> {
        self.open_with(name, context, gym::Environment::open_as_declared)
    }

    /// Opens the plant that a file names, unless that could run the user's code.
    fn open_untrusted(&self, name: &str, context: &Context) -> anyhow::Result<Arc<dyn Simulator>> {
        anyhow::ensure!(
            !gym::may_run_user_code(name),
            "`{name}` can run Python code, so only --env opens it. If you trust it, run:\n    {}",
            build_command_with_env(name)
        );
        self.open(name, context)
    }

    fn open_with(
        &self,
        name: &str,
        context: &Context,
        open_environment: fn(&str, &gym::Options) -> treeforge_policy::Result<gym::Environment>,
    ) -> anyhow::Result<Arc<dyn Simulator>> {
        if gym::is_gym_name(name) {
            return Ok(Arc::new(open_environment(name, &self.to_options())?));
        }
        anyhow::ensure!(
            self.env_arg.is_empty() && self.input_names.is_empty() && self.action_names.is_empty(),
            "--env-arg, --input-names and --action-names are for gym: and gymnax: plants, and `{name}` is not one"
        );
        if plant_file::is_plant_file(name) {
            let path = plant_file::decode_name(name);
            return Ok(treeforge_fmu::open_plant(
                &path,
                &self.timeout.to_fmu_options(),
            )?);
        }
        Ok(context.plants.open(name)?)
    }
}

/// This process's command line with `--env name` added, quoted for a shell.
pub(super) fn build_command_with_env(name: &str) -> String {
    let mut words: Vec<_> = std::env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let options_end = words
        .iter()
        .position(|word| word == "--")
        .unwrap_or(words.len());
    words.splice(options_end..options_end, ["--env", name].map(str::to_owned));
    // Quoting fails only on a NUL, which neither an argument nor a valid policy holds.
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// Rejects a search that would emit an unbounded output because a Python plant declares no bound.
pub(super) fn check_output_bounds(plant: &PlantDescription) -> anyhow::Result<()> {
    let mut outputs = plant.interface.controls.outputs().iter();
    match outputs.find(|output| output.range.to_search_range() != output.range) {
        Some(Output { name, .. }) if gym::is_gym_name(&plant.name) => anyhow::bail!(
            "{} declares no finite range for the output `{name}`: give its `action_space` the actuator's \
             bounds, or start --from a policy that declares them, as in `outputs {name} in [-1, 1]`",
            plant.name
        ),
        _ => Ok(()),
    }
}

/// The plant that a policy is run on.
#[derive(clap::Args)]
pub(super) struct PlantArgs {
    /// The plant [default: the policy's `env` line, unless that names Python code or an FMU]
    #[arg(long)]
    env: Option<String>,
    #[command(flatten)]
    open: OpenArgs,
}

impl PlantArgs {
    pub(super) fn to_invocation(&self) -> Invocation {
        self.open.to_invocation()
    }

    /// How Python is run.
    pub(super) fn to_options(&self) -> gym::Options {
        self.open.to_options()
    }

    /// The plant that `--env` names, if it is given.
    pub(super) fn open_named(
        &self,
        context: &Context,
    ) -> anyhow::Result<Option<Arc<dyn Simulator>>> {
        (self.env.as_ref().map(|name| self.open.open(name, context))).transpose()
    }

    /// The plant for the `policy` read from `path`, if one is named.
    pub(super) fn find(
        &self,
        policy: &Policy,
        path: &Path,
        context: &Context,
    ) -> anyhow::Result<Option<Arc<dyn Simulator>>> {
        let in_file = || path.display().to_string();
        let plant = match (&self.env, &policy.env) {
            (Some(name), _) => self.open.open(name, context)?,
            (None, Some(name)) if plant_file::is_plant_file(name) => {
                let plant = plant_file::open_from_policy(name, path);
                Arc::new(plant.with_context(|| format!("{}: `env` line", in_file()))?)
            }
            (None, Some(name)) => self
                .open
                .open_untrusted(name, context)
                .with_context(|| format!("{}: `env` line", in_file()))?,
            (None, None) => return Ok(None),
        };
        plant
            .description()
            .check_policy(policy)
            .with_context(in_file)?;
        Ok(Some(plant))
    }

    /// The plant for the `policy` read from `path`.
    pub(super) fn require(
        &self,
        policy: &Policy,
        path: &Path,
        context: &Context,
    ) -> anyhow::Result<Arc<dyn Simulator>> {
        self.find(policy, path, context)?
            .with_context(|| format!("{} names no plant; give one with --env", path.display()))
    }
}

/// How episodes are run.
#[derive(clap::Args)]
pub(super) struct ConditionArgs {
    /// Cut episodes off after this many steps [default: the plant's limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) max_steps: Option<u32>,
    /// Add sensor noise: its standard deviation, as a fraction of each input's own
    #[arg(long, value_name = "FRACTION", value_parser = parse_noise_level)]
    pub(super) noise: Option<f32>,
}

impl ConditionArgs {
    pub(super) fn build_conditions(&self, plant: &dyn Simulator) -> anyhow::Result<Conditions> {
        Ok(Conditions::from_options(plant, self.max_steps, self.noise)?)
    }
}

/// The constraints that are added to the plant's own.
#[derive(clap::Args)]
pub(super) struct ConstraintArgs {
    #[arg(long = "constraint", value_name = CONSTRAINT_SYNTAX, help = CONSTRAINT_HELP, allow_hyphen_values = true)]
    pub(super) constraints: Vec<String>,
}

/// The options of `eval` and `compare`.
#[derive(clap::Args)]
pub(super) struct EvaluationArgs {
    /// Episodes to run
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    episodes: u64,
    /// The first episode's seed; the others count up from it
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[arg(long, help = RETURNS_HELP)]
    pub(super) returns: bool,
    #[command(flatten)]
    conditions: ConditionArgs,
    #[command(flatten)]
    constraints: ConstraintArgs,
}

impl EvaluationArgs {
    pub(super) fn build_seed_range(&self) -> anyhow::Result<Range<u64>> {
        build_seed_range(self.seed, self.episodes)
    }

    /// The constraints may use the names of a controller's `interface`.
    pub(super) fn build_conditions(
        &self,
        plant: &dyn Simulator,
        interface: &Interface,
    ) -> anyhow::Result<Conditions> {
        let (conditions, texts) = (
            self.conditions.build_conditions(plant)?,
            &self.constraints.constraints,
        );
        Ok(conditions.with_constraints(plant.description(), interface, texts)?)
    }
}

/// The seeds that `--seed` and `--episodes` name.
pub(super) fn build_seed_range(first: u64, episodes: u64) -> anyhow::Result<Range<u64>> {
    let end = first.checked_add(episodes);
    Ok(first..end.context("--seed plus --episodes must stay below 2^64")?)
}

fn parse_noise_level(text: &str) -> Result<f32, &'static str> {
    Conditions::validate_noise_level(text.parse().unwrap_or(f32::NAN))
}

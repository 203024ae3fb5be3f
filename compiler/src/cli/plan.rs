//! `plan`

use std::path::PathBuf;

use indicatif::ProgressBar;
use serde_json::json;
use treeforge_policy::{files, format_suggestion};
use treeforge_rules::planner::{
    Model, Settings, ShieldSettings, Summary, Tiger, VelocityRegulation, plan,
};
use treeforge_rules::{Rules, TOLERANCE};

use super::{CommandOutput, Context};

/// Run the POMCP planner, and record its beliefs and decisions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  treeforge plan VelocityRegulation --runs 10 -o velocity.csv")]
pub(super) struct Args {
    /// Tiger or VelocityRegulation
    env: String,
    /// The CSV file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Episodes to run
    #[arg(long, value_name = "N", default_value_t = Settings::default().runs, value_parser = clap::value_parser!(u64).range(1..))]
    runs: u64,
    /// Simulations for each decision, and particles at the start
    #[arg(long, value_name = "N", default_value_t = Settings::default().simulations)]
    simulations: u32,
    /// The constant of UCB [default: the reward range, 110 or 103]
    #[arg(long, value_name = "C")]
    exploration: Option<f32>,
    /// The same seed gives the same trace
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Choose only among the actions that these fitted rules allow
    #[arg(long, value_name = "RULES")]
    shield: Option<PathBuf>,
    /// Also allow an action within this Hellinger distance of its rule
    #[arg(long, value_name = "TAU", default_value_t = TOLERANCE, requires = "shield")]
    tolerance: f64,
    /// The action to allow when the shield allows none [default: listen, or slow]
    #[arg(long, value_name = "ACTION", requires = "shield")]
    fallback: Option<String>,
}

impl Args {
    pub(super) fn run(self, _: &Context) -> anyhow::Result<CommandOutput> {
        let summary = if self.env.eq_ignore_ascii_case(Tiger::NAME) {
            self.plan(&Tiger)?
        } else if self.env.eq_ignore_ascii_case(VelocityRegulation::NAME) {
            self.plan(&VelocityRegulation)?
        } else {
            let hint = format_suggestion(&self.env, [Tiger::NAME, VelocityRegulation::NAME]);
            anyhow::bail!("unknown planning problem `{}`; {hint}", self.env);
        };
        let Summary {
            mean,
            error,
            sd,
            runs,
            steps,
            simulations,
            seconds,
            deprived,
            ..
        } = summary;
        let mut text = format!(
            "{}: {steps} steps, mean {mean:.2} ± {error:.2} (sd {sd:.2}, {runs} runs), {simulations} simulations in {seconds:.2} s",
            self.output.display()
        );
        if deprived > 0 {
            text += &format!(
                "\n{deprived} runs lost every particle and ended at random, unshielded; raise --simulations"
            );
        }
        Ok(CommandOutput::new(text, json!(summary)))
    }

    fn plan(&self, model: &impl Model) -> treeforge_policy::Result<Summary> {
        files::ensure_distinct(&self.output, self.shield.as_deref().as_slice())?;
        let guard = |rules| ShieldSettings {
            rules,
            tolerance: self.tolerance,
            fallback: self.fallback.clone(),
        };
        let settings = Settings {
            runs: self.runs,
            simulations: self.simulations,
            exploration: self.exploration,
            seed: self.seed,
            shield: self
                .shield
                .as_ref()
                .map(Rules::load)
                .transpose()?
                .map(guard),
        };
        let progress = ProgressBar::new(self.runs).with_finish(indicatif::ProgressFinish::AndClear);
        files::write_with(&self.output, |out| {
            plan(model, &settings, out, &self.output, &|| progress.inc(1))
        })
    }
}

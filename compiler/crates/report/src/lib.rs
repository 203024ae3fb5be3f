//! Figures, and the page on which an engineer can understand and sign off a policy.
//!
//! ```
//! use treeforge_policy::Policy;
//! use treeforge_report::{Subject, html};
//! use treeforge_rollout::Plants;
//!
//! let policy: Policy = "inputs x, v  actions left, coast, right  if v > 0 { right } else { left }".parse()?;
//! let plant = Plants::built_in().open("MountainCar-v0")?;
//! let page = html(&Subject::new(&policy, "swing.policy").with_plant(&*plant, None, None)?)?;
//! assert!(page.contains("Worst episodes"));
//! # Ok::<(), treeforge_policy::Error>(())
//! ```

mod activity;
mod analysis_context;
mod answers;
mod baseline;
mod chart;
#[doc(hidden)]
pub mod commands;
mod constants;
mod cost;
mod curves;
mod difference;
mod drawing;
mod fit;
mod graph;
mod horizon;
mod inputs;
mod interception;
mod layout;
mod page;
mod recording;
mod regions;
mod replay;
mod returns;
mod robustness;
pub mod rules;
mod search;
mod settling;
mod summary;
mod tracking;

use std::path::PathBuf;

pub use baseline::{Baseline, BaselineResult};
pub use commands::Invocation;
pub use curves::render_learning_curves;
pub use drawing::render_svg;
pub use fit::{is_fit_page, render_fit};
pub use graph::{render_dot, render_mermaid};
pub use tracking::TrackedSignal;

use treeforge_emit::{Backend, Options};
use treeforge_policy::{Error, Policy, Result};
use treeforge_rollout::{Candidate, Conditions, ConstraintResult, Outcome, Simulator};
use treeforge_verify::{
    Artifact, SkippedCheck, Target, VerificationReport, collect_episode_inputs, verify, verify_on,
};

use self::analysis_context::AnalysisContext;
use self::baseline::Comparison;
use self::page::{Html, render_document, render_section};

/// The input of a report. Absent parts are omitted from the page.
#[derive(Clone)]
pub struct Subject<'a> {
    /// The policy.
    pub policy: &'a Policy,
    /// What the page calls it, such as its file's name.
    pub name: String,
    /// The policy's file, as the commands on the page name it.
    pub path: PathBuf,
    /// The plant to run it on, and how.
    pub setup: Option<PlantSetup<'a>>,
    /// The controller to compare it with. It needs `setup`.
    pub baseline: Option<Baseline<'a>>,
    /// The signals whose step responses are shown. They need `setup`. If empty, they are detected.
    pub tracked_signals: Vec<TrackedSignal>,
    /// The number of nominal episodes, from seed 0. By default it follows the budget.
    pub episode_count: Option<u64>,
    /// The outcomes of the first nominal episodes, if they have already been run under `setup`.
    pub outcomes: &'a [Outcome],
    /// A lower step budget for the analyses, so that the report does not delay a short run.
    pub budget: Option<u64>,
    /// The program and options that the commands on the page use.
    pub invocation: Invocation,
    /// The best score in the search, against the steps spent.
    pub progress: &'a [(u64, f64)],
    /// The search's front, simplest first.
    pub front: &'a [Candidate],
    /// The verification that the back ends decide as the host does.
    pub verification: Option<&'a VerificationReport>,
    /// What [`verify_on`](Self::verify_on) measured on each core.
    pub device_verifications: &'a [VerificationReport],
    /// The command that repeats the run.
    pub command: Option<String>,
    /// The version of treeforge that made the run.
    pub version: String,
}

/// A plant, and the options of the nominal episodes. [`Subject::with_plant`] creates it.
#[derive(Clone)]
pub struct PlantSetup<'a> {
    plant: &'a dyn Simulator,
    max_steps: Option<u32>,
    noise_level: Option<f32>,
    /// The constraints that were added to the plant's own.
    added_constraints: Vec<String>,
    conditions: Conditions,
}

impl<'a> Subject<'a> {
    /// A policy alone, read from the file `name`.
    pub fn new(policy: &'a Policy, name: &str) -> Self {
        Self {
            policy,
            name: name.to_owned(),
            path: name.into(),
            setup: None,
            baseline: None,
            tracked_signals: Vec::new(),
            episode_count: None,
            outcomes: &[],
            budget: None,
            invocation: Invocation::default(),
            progress: &[],
            front: &[],
            verification: None,
            device_verifications: &[],
            command: None,
            version: env!("CARGO_PKG_VERSION").to_owned(),
        }
    }

    /// The same, run on `plant` as `eval` does with these options.
    pub fn with_plant(
        mut self,
        plant: &'a dyn Simulator,
        max_steps: Option<u32>,
        noise: Option<f32>,
    ) -> Result<Self> {
        self.setup = Some(PlantSetup {
            plant,
            max_steps,
            noise_level: noise,
            added_constraints: Vec::new(),
            conditions: Conditions::from_options(plant, max_steps, noise)?,
        });
        Ok(self)
    }

    /// The same, with these constraints beside the plant's own. Call it after
    /// [`with_plant`](Self::with_plant): without a plant they cannot be checked, which is an error.
    pub fn with_constraints(mut self, texts: &[String]) -> Result<Self> {
        match &mut self.setup {
            Some(setup) => {
                let (plant, interface) = (setup.plant.description(), &self.policy.interface);
                setup.conditions = setup
                    .conditions
                    .clone()
                    .with_constraints(plant, interface, texts)?;
                setup.added_constraints.extend_from_slice(texts);
            }
            None if texts.is_empty() => {}
            None => {
                return Err(Error::Invalid(
                    "constraints cannot be checked without a plant".into(),
                ));
            }
        }
        Ok(self)
    }

    /// Emits every back end again, and runs it against the interpreter. `None` for a fixed-point
    /// blob, since code emitted from its approximate tree does not verify the blob.
    pub fn verify(&self) -> Result<Option<VerificationReport>> {
        if self.policy.is_fixed_point() {
            return Ok(None);
        }
        let (mut artifacts, mut rejected) = (Vec::new(), Vec::new());
        for backend in Backend::ALL {
            match Artifact::emit(self.policy, &Options::new(backend)) {
                Ok(artifact) => artifacts.push(artifact),
                Err(cause) => rejected.push(SkippedCheck {
                    artifact: backend.to_string(),
                    reason: cause.to_string(),
                }),
            }
        }
        let mut evidence = verify(self.policy, &self.collect_samples()?, &artifacts)?;
        evidence.unchecked.extend(rejected);
        Ok(Some(evidence))
    }

    /// Runs and measures each back end on `target`, in fixed point too if the policy has such a form.
    pub fn verify_on(&self, target: Target) -> Result<VerificationReport> {
        let mut artifacts = Artifact::emit_all(self.policy, false, Some(target))?;
        if !self.policy.is_fixed_point() {
            artifacts
                .extend(Artifact::emit_all(self.policy, true, Some(target)).unwrap_or_default());
        }
        verify_on(target, self.policy, &self.collect_samples()?, &artifacts)
    }

    fn collect_samples(&self) -> Result<Vec<f32>> {
        (self.setup.as_ref()).map_or(Ok(Vec::new()), |setup| {
            collect_episode_inputs(setup.plant, self.policy)
        })
    }
}

/// A part of the page, and its lines in the list of findings.
#[derive(Default)]
struct Analysis {
    findings: Vec<Finding>,
    html: Html,
}

/// A topic, and a sentence about it.
type Finding = (&'static str, String);

/// The complete report: one page that opens offline. It runs a bounded number of episodes, derived
/// from the plant's declared cost and not from a clock, so the same subject gives the same page.
pub fn html(subject: &Subject<'_>) -> Result<String> {
    Ok(build_page(subject)?.html)
}

/// A report, and the results in it that a caller may act on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Page {
    /// What [`html`] returns.
    pub html: String,
    /// How each constraint held in the nominal episodes.
    pub constraints: Vec<ConstraintResult>,
    /// The comparison with the baseline, if one ran.
    pub baseline: Option<BaselineResult>,
}

/// As [`html`], with the results of the constraints.
pub fn build_page(subject: &Subject<'_>) -> Result<Page> {
    let policy = subject.policy;
    policy.validate()?;
    for candidate in subject.front {
        policy.with_law(candidate.law.clone()).validate()?;
    }
    let Some(setup) = &subject.setup else {
        if subject.baseline.is_some() || !subject.tracked_signals.is_empty() {
            return Err(Error::Invalid(
                "a baseline or a tracked signal needs a plant".into(),
            ));
        }
        let regions = regions::render_regions(policy, &inputs::rank_by_use(policy), &[]);
        let sections = [
            answers::render_answers(subject, None, None),
            summary::render_overview(subject, None, Vec::new()),
            render_section("What it does", [regions]),
            search::render_search_section(subject, None)?,
            summary::render_provenance(subject),
        ];
        return Ok(Page {
            html: render_document(&subject.name, sections),
            constraints: Vec::new(),
            baseline: None,
        });
    };

    let description = setup.plant.description();
    description.check_policy(policy)?;
    let context = AnalysisContext::new(subject, setup)?;
    let comparison =
        (subject.baseline.as_ref()).map(|baseline| Comparison::run(&context, baseline));
    let comparison = comparison.transpose()?.flatten();
    let (ranking, inputs) = inputs::analyze_dependence(&context)?;
    let lets = inputs::analyze_let_dependence(&context)?;
    let returns = returns::describe_returns(subject, &context);
    let tracking = tracking::analyze_tracking(&context, comparison.as_ref());
    let noise = robustness::analyze_noise(&context)?;
    let delay = robustness::analyze_delay(&context)?;
    let gain = robustness::analyze_gain(&context)?;
    let horizon = horizon::analyze_horizon(&context)?;
    let constants = constants::analyze_margins(&context)?;
    let analyses = [
        &returns, &tracking, &noise, &delay, &gain, &horizon, &inputs, &lets, &constants,
    ];
    let findings = analyses
        .iter()
        .flat_map(|part| part.findings.clone())
        .collect();
    let compared = comparison
        .as_ref()
        .map(|comparison| comparison.render(subject, &context));
    let sections = [
        answers::render_answers(subject, Some(&context), comparison.as_ref()),
        summary::render_overview(subject, Some(&context), findings),
        render_section("The score", [compared.unwrap_or_default(), returns.html]),
        render_section(
            "What it does",
            [
                tracking.html,
                activity::render_activity(&context, comparison.as_ref()),
                regions::render_regions(policy, &ranking, &context.recording.episodes),
                inputs.html,
                lets.html,
                replay::render_stepper(&context, &ranking)?,
            ],
        ),
        render_section(
            "When it fails",
            [
                noise.html,
                delay.html,
                gain.html,
                horizon.html,
                settling::analyze_settling(&context, &ranking)?,
                constants.html,
            ],
        ),
        search::render_search_section(subject, Some(&context))?,
        summary::render_provenance(subject),
    ];
    let title = format!("{} on {}", subject.name, description.name);
    Ok(Page {
        html: render_document(&title, sections),
        constraints: context.constraints,
        baseline: comparison.map(|comparison| comparison.result),
    })
}

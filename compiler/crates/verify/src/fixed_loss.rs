//! The loss of accuracy and return from fixed-point arithmetic.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use treeforge_emit::check_precision_at;
use treeforge_policy::blob::Scales;
use treeforge_policy::{Decision, Policy, Result};
use treeforge_rollout::{
    Batch, Conditions, Evaluator, Job, LocalEvaluator, Score, Simulator, record_episodes,
};

use super::probes::Probes;

/// A loss of return counts if it exceeds this many of its standard errors,
const MIN_STANDARD_ERRORS: f64 = 3.0;
/// and this fraction of the float policy's mean return, or of its standard deviation if greater.
const MIN_RELATIVE_LOSS: f64 = 0.01;
/// An output differs if its error exceeds this fraction of its range.
const OUTPUT_TOLERANCE: f32 = 0.001;
/// Decisions are compared on at least this many rows, if the episodes have as many.
const MIN_ROW_COUNT: usize = 10_000;

/// How the fixed-point form of a policy compares with the policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct FixedLoss {
    /// The decisions compared: on the plant's states, or else on rows drawn from the ranges.
    pub decisions: u64,
    /// The number that differ. An output differs if its error exceeds a thousandth of its range.
    pub differing: u64,
    /// The error of each input's integer, on the same rows.
    pub input_errors: Vec<QuantizationError>,
    /// The error of each output, on the same rows.
    pub output_errors: Vec<QuantizationError>,
    /// The policy's score on the plant.
    pub float_score: Option<Score>,
    /// The fixed-point policy's, on the same seeds.
    pub fixed_score: Option<Score>,
    /// The difference between the two.
    pub return_loss: Option<ReturnLoss>,
    /// The term that is dropped or the output that is coarse, which the returns may not reveal.
    pub imprecision: Option<String>,
}

/// The absolute error of an input or output, in its own units.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct QuantizationError {
    /// The name of the input or output.
    pub name: String,
    /// The mean error.
    pub mean: f64,
    /// The largest error.
    pub max: f64,
}

/// The float policy's return minus the fixed-point policy's, over pairs of episodes with one seed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ReturnLoss {
    /// The mean difference.
    pub mean: f64,
    /// Its standard error.
    pub standard_error: f64,
    /// Whether it is neither sampling noise nor negligible.
    pub is_significant: bool,
}

impl FixedLoss {
    /// Compares `policy` with `fixed`, its fixed-point form, on `plant`. Without a plant, no return
    /// can show that an imprecise form is good enough, so imprecision is an error.
    pub fn measure(policy: &Policy, fixed: &Policy, plant: Option<&dyn Simulator>) -> Result<Self> {
        let precision = check_precision_at(policy, &Scales::from_policy(fixed)?);
        let Some(plant) = plant else {
            precision?;
            let rows: Vec<f32> = Probes::sample_rows(policy, MIN_ROW_COUNT)
                .flatten()
                .collect();
            return Self::compare_decisions(policy, fixed, &[rows]);
        };
        let conditions = Conditions::exact(plant);
        // As many episodes as take about a second at most.
        let nanos = plant.description().step_nanos * f64::from(conditions.max_steps);
        let seeds = 0..((1e9 / nanos) as u64).clamp(20, 1000);
        let jobs = [policy, fixed].map(|policy| Job {
            controller: policy.controller(),
            seeds: seeds.clone(),
        });
        let outcomes = LocalEvaluator(plant).evaluate(Batch::new(&jobs, &conditions))?;
        let (float_score, fixed_score) = (
            Score::from_outcomes(&outcomes[0]),
            Score::from_outcomes(&outcomes[1]),
        );
        let pairs = outcomes[0].iter().zip(&outcomes[1]);
        let loss = Score::from_returns(
            pairs.map(|(float, fixed)| float.episode_return - fixed.episode_return),
            0,
        );
        let tolerance = (MIN_STANDARD_ERRORS * loss.standard_error())
            .max(MIN_RELATIVE_LOSS * float_score.mean.abs().max(float_score.sd));
        let has_diverged = float_score.mean.is_finite() && !fixed_score.mean.is_finite();

        let episode_count = (MIN_ROW_COUNT as f64 / fixed_score.mean_length()).ceil() as u64;
        let seeds = 0..episode_count.min(seeds.end);
        let episodes = record_episodes(plant, fixed, seeds, &conditions.for_sampling())?;
        let runs: Vec<_> = episodes.into_iter().map(|episode| episode.inputs).collect();
        Ok(Self {
            float_score: Some(float_score),
            fixed_score: Some(fixed_score),
            return_loss: Some(ReturnLoss {
                mean: loss.mean,
                standard_error: loss.standard_error(),
                is_significant: loss.mean > tolerance || has_diverged,
            }),
            imprecision: precision.err().map(|cause| cause.to_string()),
            ..Self::compare_decisions(policy, fixed, &runs)?
        })
    }

    /// Whether fixed point was measured to cost return.
    pub fn reduces_return(&self) -> bool {
        self.return_loss.is_some_and(|loss| loss.is_significant)
    }

    /// Each of `runs` holds the rows of inputs from one reset to the next.
    fn compare_decisions(policy: &Policy, fixed: &Policy, runs: &[Vec<f32>]) -> Result<Self> {
        let interface = &policy.interface;
        let (outputs, scales) = (
            interface.controls.outputs(),
            Scales::from_policy(fixed)?.inputs,
        );
        let (float, fixed) = (policy.controller(), fixed.controller());
        let mut loss = Self {
            input_errors: interface
                .inputs
                .iter()
                .map(|input| QuantizationError::new(&input.name))
                .collect(),
            output_errors: outputs
                .iter()
                .map(|output| QuantizationError::new(&output.name))
                .collect(),
            ..Self::default()
        };
        let (mut float_state, mut fixed_state) = (float.reset(), fixed.reset());
        let rows = runs
            .iter()
            .flat_map(|run| run.chunks_exact(scales.len()).enumerate());
        for (step, row) in rows {
            if step == 0 {
                (float_state, fixed_state) = (float.reset(), fixed.reset());
            }
            loss.decisions += 1;
            for ((error, scale), &input) in loss.input_errors.iter_mut().zip(&scales).zip(row) {
                error.add_sample(
                    scale.dequantize(scale.quantize(input)) - input,
                    loss.decisions,
                );
            }
            let expected = float.step(&mut float_state, row);
            let actual = fixed.step(&mut fixed_state, row);
            // The plant received the fixed-point decision, so one difference does not cause more.
            match &actual {
                Decision::Outputs(values) => float.set_outputs(&mut float_state, values),
                &Decision::Action(index) => float.set_outputs(&mut float_state, &[index as f32]),
                Decision::Allowed(_) => {}
            }
            let differs = match (expected, actual) {
                (Decision::Outputs(expected), Decision::Outputs(actual)) => {
                    let mut differs = false;
                    for (index, output) in outputs.iter().enumerate() {
                        let error = actual[index] - expected[index];
                        loss.output_errors[index].add_sample(error, loss.decisions);
                        differs |=
                            error.abs() > OUTPUT_TOLERANCE * (output.range.high - output.range.low);
                    }
                    differs
                }
                (expected, actual) => expected != actual,
            };
            loss.differing += u64::from(differs);
        }
        Ok(loss)
    }
}

impl QuantizationError {
    fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    /// `sample_count` includes this sample.
    fn add_sample(&mut self, error: f32, sample_count: u64) {
        let error = f64::from(error.abs());
        self.mean += (error - self.mean) / sample_count as f64;
        self.max = self.max.max(error);
    }
}

impl Display for FixedLoss {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (differing, decisions) = (self.differing, self.decisions);
        write!(
            f,
            "{differing} of {decisions} decisions differ from the float policy's"
        )?;
        if self.float_score.is_none() {
            f.write_str(", on inputs drawn from the ranges")?;
        }
        for (role, errors) in [
            ("input", &self.input_errors),
            ("output", &self.output_errors),
        ] {
            for QuantizationError { name, mean, max } in errors {
                write!(
                    f,
                    "\n  error of {role} `{name}`: mean {mean:.2e}, max {max:.2e}"
                )?;
            }
        }
        if let Some((float, fixed)) = self.float_score.zip(self.fixed_score) {
            write!(f, "\nfloat: {float}\nfixed: {fixed}")?;
        }
        if let Some(imprecision) = &self.imprecision {
            write!(f, "\nwarning: {imprecision}")?;
        }
        match self.return_loss.filter(|loss| loss.is_significant) {
            Some(loss) => write!(
                f,
                "\nfixed point LOSES {:.4} of return an episode (standard error {:.4}); fit the \
                 declared ranges to the inputs with the largest errors",
                loss.mean, loss.standard_error
            ),
            None => Ok(()),
        }
    }
}

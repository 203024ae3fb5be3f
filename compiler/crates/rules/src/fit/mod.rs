//! The thresholds with the fewest failures, and the proof that none have fewer.

mod axis;
mod component;
mod dependencies;
mod line_search;
mod problem;
mod profile;
mod schedule;
mod search;
mod solve;
mod tighten;
mod variables;

use std::collections::BTreeSet;
use std::time::Duration;

use component::Component;
use schedule::{MIN_PHASE_TIME, Schedule};
use serde::Serialize;
use treeforge_policy::{Error, Result};
use treeforge_trace::Trace;

use super::binding::Binding;
use super::distance::Metric;
use super::failures::{self, Failure, LineStatistics};
use super::fitted::Rules;
use super::{TOLERANCE, Template};

/// The maximum number of steps times comparisons in one fit.
const MAX_WORK: usize = 500_000_000;

/// The parameters of a fit.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The time for the search, tightening and distances together. Each then returns its best
    /// result so far.
    pub time_limit: Duration,
    /// A failure further than this from its rule is unexpected.
    pub tolerance: f64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            time_limit: Duration::from_secs(60),
            tolerance: TOLERANCE,
        }
    }
}

/// A template, fitted to a trace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fit {
    /// The template with its thresholds filled in, and its unused cases left out.
    pub rules: Rules,
    /// The number of steps in the trace.
    pub steps: usize,
    /// Whether it is proven that no thresholds fail less often.
    pub optimal: bool,
    /// No thresholds give fewer failures than this.
    pub bound: usize,
    /// One per free variable.
    pub thresholds: Vec<Threshold>,
    /// One per `select` line.
    pub tallies: Vec<LineStatistics>,
    /// The number of steps that fail at least one line.
    pub failing_step_count: usize,
    /// The furthest failure of each such step, the furthest first. A step whose distance was not
    /// measured within the time limit is left out.
    pub worst_failures: Vec<Failure>,
    /// How those distances are measured.
    pub metric: Metric,
    /// The distance beyond which a failure is unexpected.
    pub tolerance: f64,
    /// Possible mistakes in the template or the trace.
    pub warnings: Vec<String>,
}

/// The value of a free variable.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Threshold {
    /// Its name.
    pub name: String,
    /// Its value after tightening.
    pub value: f64,
    /// The lowest value that it can take alone without more failures; `None` if unbounded.
    pub low: Option<f64>,
    /// Whether `low` itself adds no failure.
    pub low_included: bool,
    /// The highest such value.
    pub high: Option<f64>,
    /// Whether `high` itself adds no failure.
    pub high_included: bool,
    /// Whether its case explains no step.
    pub unused: bool,
}

impl Threshold {
    /// Its free range, as in `(0.81, 0.84]`.
    pub fn format_range(&self) -> String {
        let open = if self.low_included { '[' } else { '(' };
        let close = if self.high_included { ']' } else { ')' };
        format!(
            "{open}{}, {}{close}",
            self.low.unwrap_or(f64::NEG_INFINITY),
            self.high.unwrap_or(f64::INFINITY)
        )
    }
}

impl Fit {
    /// The number of failing pairs of a step and a line, which the fit minimises.
    pub fn failure_count(&self) -> usize {
        self.tallies.iter().map(LineStatistics::failure_count).sum()
    }

    /// The steps that lie further from a rule than the tolerance, the furthest first.
    pub fn unexpected(&self) -> impl Iterator<Item = &Failure> {
        self.worst_failures
            .iter()
            .take_while(|failure| failure.distance > self.tolerance)
    }
}

/// Gives the free variables of `template` the values that fail least often on `trace`, and
/// tightens them.
pub fn fit(template: &Template, trace: &Trace, settings: &Settings) -> Result<Fit> {
    let schedule = Schedule::new(settings.time_limit);
    let binding = Binding::new(template, trace)?;
    if trace
        .step_count()
        .saturating_mul(template.comparison_sources.len())
        > MAX_WORK
    {
        let cause = format!(
            "its steps times the template's comparisons are more than the limit of {MAX_WORK}"
        );
        return Err(Error::content(trace.origin(), cause));
    }
    let components = Component::split(template, &binding);
    let (mut lines, mut thresholds, mut exceeding_f32) = (Vec::new(), Vec::new(), BTreeSet::new());
    let (mut bound, mut is_tightened, mut constant_lines) = (0, true, Vec::<usize>::new());
    for (index, component) in components.iter().enumerate() {
        let fitted = component
            .fit(&binding, schedule.divide(components.len() - index))
            .map_err(|cause| Error::Invalid(format!("{}: {cause}", template.origin)))?;
        lines.extend(component.line_indices.iter().zip(fitted.lines));
        thresholds.extend(component.variables.iter().zip(fitted.thresholds));
        exceeding_f32.extend(fitted.rounding_errors.inputs);
        if component.variables.is_empty() {
            constant_lines.extend(&component.line_indices);
        } else {
            bound += fitted.bound as usize;
        }
        is_tightened &= fitted.is_tightened;
    }
    let rules = Rules {
        ranges: template.declared.collect_ranges(&binding.inputs),
        inputs: binding.inputs.clone(),
        actions: binding.actions.clone(),
        belief: binding.belief.clone(),
        exceeding_f32: exceeding_f32.into_iter().collect(),
        lines: sort_by_index(lines),
    };
    // Recounted from the rules as they are printed, so the counts never depend on the search.
    let (tallies, failing_steps) = failures::count_failures(&rules, &binding);
    // No values change the failures of a line without variables, even if it was only sampled.
    bound += constant_lines
        .iter()
        .map(|&line| tallies[line].failure_count())
        .sum::<usize>();
    let deadline = schedule.distances.at_least(MIN_PHASE_TIME);
    let (worst_failures, metric) =
        failures::rank_steps(&rules, &binding, trace, &failing_steps, deadline);
    let mut warnings = binding.warnings;
    if let Err(cause) = rules.check_f32_precision() {
        warnings.push(format!(
            "these rules cannot be emitted as a shield: {cause}"
        ));
    }
    if !is_tightened {
        warnings.push("the time limit stopped the fit early, so a threshold may not equal an observed value, and its range is approximate".to_owned());
    }
    if let unmeasured_count @ 1.. = failing_steps.len() - worst_failures.len() {
        warnings.push(format!(
            "the time limit left {unmeasured_count} of the {} failing steps without a distance, so more decisions may be unexpected",
            failing_steps.len()
        ));
    }
    Ok(Fit {
        rules,
        steps: trace.step_count(),
        optimal: tallies
            .iter()
            .map(LineStatistics::failure_count)
            .sum::<usize>()
            == bound,
        bound,
        thresholds: sort_by_index(thresholds),
        tallies,
        failing_step_count: failing_steps.len(),
        worst_failures,
        metric,
        tolerance: settings.tolerance,
        warnings,
    })
}

fn sort_by_index<T>(mut items: Vec<(&usize, T)>) -> Vec<T> {
    items.sort_by_key(|&(index, _)| index);
    items.into_iter().map(|(_, item)| item).collect()
}

//! Which signal follows which set point: as the user names them, or as the episodes show.

use std::str::FromStr;

use treeforge_policy::{Error, Leaf, Policy, Result, Sum, Term, format_suggestion};
use treeforge_rollout::PlantDescription;

use super::response::{Series, compute_median};
use crate::recording::Recording;

/// The words that mark an input as a set point.
const SETPOINT_WORDS: [&str; 8] = [
    "setpoint",
    "set",
    "sp",
    "target",
    "ref",
    "reference",
    "goal",
    "desired",
];
/// Detection tries each pair of inputs.
const MAX_DETECTED_INPUTS: usize = 32;
const MAX_DETECTION_EPISODES: usize = 10;
/// A signal follows a set point if its median steady error is below this fraction of its median step.
const MAX_ERROR_FRACTION: f64 = 0.15;

/// A signal that follows a set point. Its text is `SIGNAL=SETPOINT[,BAND]`.
#[derive(Clone, Debug, PartialEq)]
pub struct TrackedSignal {
    /// The name of an input, or of one of the plant's signals.
    pub signal: String,
    /// Another such name, or a number.
    pub setpoint: String,
    /// The half-width of the settling band, in the signal's units. By default it follows the steps.
    pub band: Option<f64>,
}

impl FromStr for TrackedSignal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (signal, rest) = (text.split_once('='))
            .ok_or("expected SIGNAL=SETPOINT[,BAND], such as temp=setpoint or temp=4,0.5")?;
        let (setpoint, band) = rest
            .split_once(',')
            .map_or((rest, None), |(a, b)| (a, Some(b)));
        let parse_band = |text: &str| {
            let band = text
                .trim()
                .parse()
                .ok()
                .filter(|band: &f64| band.is_finite() && *band > 0.0);
            band.ok_or("the band must be a positive number, in the signal's units")
        };
        Ok(Self {
            signal: signal.trim().to_owned(),
            setpoint: setpoint.trim().to_owned(),
            band: band.map(parse_band).transpose()?,
        })
    }
}

#[derive(Clone, Copy)]
enum Source {
    Input(usize),
    /// A column of a recording's signals.
    Signal(usize),
    Constant(f64),
}

/// A [`TrackedSignal`] whose names are resolved.
#[derive(Clone)]
pub(crate) struct ControlLoop {
    pub names: TrackedSignal,
    signal: Source,
    setpoint: Source,
}

impl ControlLoop {
    /// Appends the plant's signals that it needs to `signal_indices`.
    pub fn resolve(
        names: &TrackedSignal,
        plant: &PlantDescription,
        policy: &Policy,
        signal_indices: &mut Vec<usize>,
    ) -> Result<Self> {
        let input_names =
            [&policy.interface, &plant.interface].map(|interface| interface.input_names());
        // As in a constraint, a signal hides an input of the same name.
        let mut find_source = |name: &str| {
            if let Some(index) = plant.signals.iter().position(|signal| signal == name) {
                let column = signal_indices.iter().position(|&known| known == index);
                return Ok(Source::Signal(column.unwrap_or_else(|| {
                    signal_indices.push(index);
                    signal_indices.len() - 1
                })));
            }
            let index = (input_names.iter())
                .find_map(|names| names.iter().position(|&input| input == name));
            index.map(Source::Input).ok_or_else(|| {
                let known = (input_names[0].iter().copied())
                    .chain(plant.signals.iter().map(String::as_str));
                Error::Invalid(format!(
                    "cannot track `{name}`: it is neither an input nor a signal of {}; {}",
                    plant.name,
                    format_suggestion(name, known)
                ))
            })
        };
        Ok(Self {
            names: names.clone(),
            signal: find_source(&names.signal)?,
            setpoint: match names.setpoint.parse::<f64>() {
                Ok(value) if value.is_finite() => Source::Constant(value),
                _ => find_source(&names.setpoint)?,
            },
        })
    }

    /// One for each of the first `count` episodes of `recording`.
    pub(super) fn collect_series(&self, recording: &Recording, count: usize) -> Vec<Series> {
        let episodes = recording.episodes.iter().take(count).enumerate();
        episodes
            .map(|(index, episode)| {
                let read = |source, step: usize, inputs: &[f32]| match source {
                    Source::Input(input) => f64::from(inputs[input]),
                    // Signals exist only after a step, so the first row also stands for the start.
                    Source::Signal(column) => {
                        let rows = &recording.signal_rows[index];
                        let width = rows.len() / episode.rewards.len();
                        rows.get(step.saturating_sub(1) * width + column)
                            .map_or(f64::NAN, |&value| value.into())
                    }
                    Source::Constant(value) => value,
                };
                let samples = (episode.input_rows().enumerate()).map(|(step, row)| {
                    (read(self.signal, step, row), read(self.setpoint, step, row))
                });
                Series {
                    samples: samples.collect(),
                    terminated: episode.outcome.terminated,
                }
            })
            .collect()
    }
}

/// The loops among the inputs, in which one signal alone fits its set point.
///
/// A set point is an input that holds its value, and is named as one or takes several values. Its
/// signal varies, and ends near it; or, for a named set point, the policy subtracts the two.
pub(super) fn detect_loops(policy: &Policy, recording: &Recording) -> Vec<ControlLoop> {
    let names = policy.interface.input_names();
    let build_loop = |signal: usize, setpoint: usize| ControlLoop {
        names: TrackedSignal {
            signal: names[signal].to_owned(),
            setpoint: names[setpoint].to_owned(),
            band: None,
        },
        signal: Source::Input(signal),
        setpoint: Source::Input(setpoint),
    };
    let collect_series = |signal, setpoint| {
        build_loop(signal, setpoint).collect_series(recording, MAX_DETECTION_EPISODES)
    };
    let is_held = |&input: &usize| {
        let series = collect_series(input, input);
        let responses = series.iter().flat_map(Series::iter_responses);
        let held_count: usize = responses.map(|response| response.step_count()).sum();
        10 * held_count
            >= 9 * series
                .iter()
                .map(|series| series.samples.len())
                .sum::<usize>()
    };
    let (held, varying): (Vec<_>, Vec<_>) =
        (0..names.len().min(MAX_DETECTED_INPUTS)).partition(is_held);
    let find_signal = |&setpoint: &usize| {
        let is_named = is_setpoint_name(names[setpoint]);
        if !is_named && !has_several_values(recording, setpoint) {
            return None;
        }
        let follows = |&signal: &usize| {
            let series = collect_series(signal, setpoint);
            let error = compute_median(&series, |response| response.compute_steady_error());
            let step = compute_median(&series, |response| response.step_size().abs());
            error
                .zip(step)
                .is_some_and(|(error, step)| error < MAX_ERROR_FRACTION * step)
        };
        let is_subtracted = |&signal: &usize| has_difference(policy, signal, setpoint);
        let mut candidates: Vec<usize> = varying.iter().copied().filter(follows).collect();
        if candidates.is_empty() && is_named {
            candidates.extend(varying.iter().copied().filter(is_subtracted));
        } else if candidates.len() > 1 {
            candidates.retain(is_subtracted);
        }
        (candidates.len() == 1).then(|| build_loop(candidates[0], setpoint))
    };
    held.iter().filter_map(find_signal).collect()
}

fn is_setpoint_name(name: &str) -> bool {
    let name = name.to_lowercase();
    (name.split(|character: char| !character.is_alphabetic()))
        .any(|word| SETPOINT_WORDS.contains(&word))
}

/// Whether `input` takes more values than a switch has.
fn has_several_values(recording: &Recording, input: usize) -> bool {
    let mut values = Vec::new();
    let mut rows = recording
        .episodes
        .iter()
        .flat_map(|episode| episode.input_rows());
    rows.any(|row| {
        values.extend(Some(row[input]).filter(|value| !values.contains(value)));
        values.len() > 2
    })
}

/// Whether some sum or condition gives the two inputs opposite weights.
fn has_difference(policy: &Policy, first: usize, second: usize) -> bool {
    let sums = (policy.lets.iter().filter_map(|line| line.form.sum()))
        .chain(policy.tree.leaves().flat_map(Leaf::sums));
    let conditions = policy
        .tree
        .conditions()
        .map(|condition| condition.terms.clone());
    let mut term_lists = sums
        .map(|sum: &Sum| sum.terms().collect())
        .chain(conditions);
    term_lists.any(|terms: Vec<Term>| {
        let find_weight = |input| Some(terms.iter().find(|term| term.input == input)?.weight);
        find_weight(first).is_some_and(|weight| find_weight(second) == Some(-weight))
    })
}

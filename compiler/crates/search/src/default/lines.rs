//! New `let` lines for a law: errors, accumulators, rates, filters, limits and the past decisions.

use rand::RngExt;
use rand::seq::IndexedRandom;
use treeforge_policy::syntax::is_name;
use treeforge_policy::{
    Addend, Interface, Law, Let, LetForm, MAX_INPUTS, MAX_LETS, Range, Sum, Term,
};

use super::Context;
use super::edit::{set_expression, to_unit_sum};
use super::rng::{Rng, draw_log_uniform};
use super::sample::Sample;
use super::tracking::{TrackingError, draw_tracking_errors};

/// A kind of line that the search can add.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Feature {
    /// An accumulator of an error.
    Integral,
    /// The change of a measurement, perhaps filtered.
    Rate,
    /// A filtered error.
    Filter,
    /// A clamped error.
    Limit,
    /// An output or action at the previous step.
    Previous,
    /// The steps for which the previous action has lasted.
    Dwell,
}

/// Appends lines to `law`, whose own lines `sample` was collected with. A law without such lines gets
/// several at once, since an accumulator may pay only beside a rate.
pub fn add_lines(law: &mut Law, sample: &Sample, context: &Context<'_>, rng: &mut Rng) {
    const MAX_ERRORS: usize = 4;
    const MAX_NEW_LINES: usize = 8 * MAX_ERRORS;
    let interface = &context.task().interface;
    let (input_count, output_count) = (interface.inputs.len(), interface.controls.outputs().len());
    if law.lets.len() + MAX_NEW_LINES > MAX_LETS.min(MAX_INPUTS.saturating_sub(input_count + 1)) {
        return;
    }
    let is_first = !context.skeleton().is_extended_by(law);
    let trajectories = sample
        .trajectories
        .iter()
        .chain(&context.survey.trajectories);
    let error_count = output_count.clamp(1, MAX_ERRORS);
    let mut errors = Vec::from_iter(list_errors(&law.lets, input_count).map(|(_, error)| error));
    errors.retain(|error| error.is_of_inputs(input_count));
    if errors.len() < error_count || rng.random_ratio(1, 5) {
        errors = draw_tracking_errors(&Vec::from_iter(trajectories), input_count, error_count, rng);
    }
    // A law that runs along a constraint holds some input at its extreme.
    if context.has_constraints() && rng.random() {
        let measurement = rng.random_range(0..input_count);
        let reference = Addend::Constant(sample.find_extreme(measurement, rng.random_ratio(2, 3)));
        errors = vec![TrackingError {
            reference,
            measurement,
        }];
    }
    let probabilities = &context.parameters.feature_probabilities;
    let get_probability = |(_, both): &(Feature, [f64; 2])| both[usize::from(output_count == 0)];
    let mut features: Vec<Feature> = (probabilities.iter())
        .filter(|entry| is_first && !errors.is_empty() && rng.random_bool(get_probability(entry)))
        .map(|entry| entry.0)
        .collect();
    if features.is_empty() {
        let chosen = probabilities.choose_weighted(rng, get_probability);
        features.extend(chosen.map(|entry| entry.0));
        // The reward says nothing about an inner loop, or about a speed that is not measured.
        if errors.is_empty() || rng.random_ratio(1, 3) {
            errors = vec![TrackingError {
                reference: Addend::Constant(0.0),
                measurement: rng.random_range(0..input_count),
            }];
        } else if rng.random() {
            errors = Vec::from_iter(errors.choose(rng).copied());
        }
    }
    errors.truncate(MAX_ERRORS);
    let mut builder = LineBuilder {
        law,
        interface,
        sample,
        context,
        rng,
    };
    for feature in features {
        builder.add_feature(feature, &errors);
    }
}

struct LineBuilder<'a> {
    law: &'a mut Law,
    interface: &'a Interface,
    sample: &'a Sample,
    context: &'a Context<'a>,
    rng: &'a mut Rng,
}

impl LineBuilder<'_> {
    fn add_feature(&mut self, feature: Feature, errors: &[TrackingError]) {
        let (controls, length) = (
            &self.interface.controls,
            self.sample.mean_length().max(20.0),
        );
        let names = controls.names();
        match feature {
            Feature::Previous if controls.outputs().is_empty() => {
                // Of two actions, the second is usually the active one.
                let control = self
                    .rng
                    .random_range(usize::from(names.len() == 2)..names.len());
                self.add_line(
                    &[format!("was_{}", names[control])],
                    LetForm::Previous { control },
                );
            }
            Feature::Previous => {
                for (control, name) in names.iter().enumerate().take(errors.len()) {
                    self.add_line(&[format!("previous_{name}")], LetForm::Previous { control });
                }
            }
            Feature::Dwell => {
                let max_steps = draw_log_uniform(self.rng, [4.0, length / 2.0]).round() as f32;
                self.add_line(&["dwell".into()], LetForm::DwellSteps { max_steps });
            }
            _ => (errors.iter()).for_each(|&error| self.add_error_feature(feature, error, length)),
        }
    }

    fn add_error_feature(&mut self, feature: Feature, error: TrackingError, length: f64) {
        let measurement = &self.interface.inputs[error.measurement].name;
        // The short name is clear only where there is one loop.
        let is_single = self.interface.controls.outputs().len() <= 1;
        let list_names = |role: &str| {
            let long = format!("{measurement}_{role}");
            Vec::from_iter(is_single.then(|| role.to_owned()).into_iter().chain([long]))
        };
        let known = list_errors(&self.law.lets, self.interface.inputs.len())
            .find(|(_, known)| known.measurement == error.measurement);
        let source = match error.reference {
            Addend::Constant(0.0) if known.is_none() => error.measurement,
            _ => known.map_or_else(
                || self.add_error(&list_names("error"), error),
                |(line, _)| line,
            ),
        };
        let error = (known.map(|(_, known)| known))
            .filter(|known| known.is_of_inputs(self.interface.inputs.len()))
            .unwrap_or(error);
        let (sum, magnitude) = (
            to_unit_sum(source),
            self.sample.compute_magnitude(&error.to_sum()),
        );
        let mut draw = |range| draw_log_uniform(self.rng, range) as f32;
        let (alpha, fraction, steps) = (draw([0.08, 0.8]), draw([0.1, 2.0]), draw([10.0, length]));
        match feature {
            Feature::Integral => {
                let form = LetForm::Accumulate {
                    sum,
                    max_increment: Some(fraction * magnitude),
                    range: Range::around(0.0, fraction.min(1.0) * magnitude * steps),
                };
                self.add_line(&list_names("integral"), form);
            }
            Feature::Rate => {
                // Of the measurement, so that a step of the set point gives no kick.
                let sum = to_unit_sum(error.measurement);
                let delta = self.add_line(&[format!("{measurement}_delta")], LetForm::Diff { sum });
                if self.rng.random() {
                    let sum = to_unit_sum(delta);
                    let names = [format!("{measurement}_rate")];
                    self.add_line(&names, LetForm::Lowpass { sum, alpha });
                }
            }
            Feature::Filter => {
                let names = [format!("filtered_{}", self.get_name(source))];
                self.add_line(&names, LetForm::Lowpass { sum, alpha });
            }
            Feature::Limit => {
                // With fixed ends, the slope and the height are tuned apart.
                let peak = self.sample.compute_peak(&error.to_sum()).max(magnitude);
                let weight = draw_log_uniform(self.rng, [2.0, 60.0]) as f32 / peak;
                let form = LetForm::Plain {
                    sum: Sum(vec![Addend::Term(Term {
                        weight,
                        input: source,
                    })]),
                    range: Some(Range::around(0.0, 1.0)),
                };
                let input = self.add_line(&[format!("limited_{}", self.get_name(source))], form);
                // The same peak output, with a higher gain on small errors.
                if self.rng.random_ratio(3, 4) {
                    let weight = self.rng.random_range(0.6..1.0) * peak;
                    self.substitute(source, &Sum(vec![Addend::Term(Term { weight, input })]));
                }
            }
            Feature::Previous | Feature::Dwell => {}
        }
    }

    /// The error's line. The tree then reads it in place of the measurement.
    fn add_error(&mut self, names: &[String], error: TrackingError) -> usize {
        let (sum, range) = (error.to_sum(), None);
        let line = self.add_line(names, LetForm::Plain { sum, range });
        let replacement = TrackingError {
            measurement: line,
            ..error
        };
        self.substitute(error.measurement, &replacement.to_sum());
        line
    }

    /// Makes the tree read `sum` in place of `input`.
    fn substitute(&mut self, input: usize, sum: &Sum) {
        for (site, mut expression) in self
            .context
            .skeleton()
            .list_free_expressions(&self.law.tree)
        {
            if site.output.is_some() || self.context.grammar() != crate::Grammar::Orthogonal {
                expression.substitute(input, sum);
                set_expression(&mut self.law.tree, site, &expression);
            }
        }
    }

    fn get_name(&self, input: usize) -> &str {
        match input.checked_sub(self.interface.inputs.len()) {
            Some(line) => &self.law.lets[line].name,
            None => &self.interface.inputs[input].name,
        }
    }

    /// The input index of a line of this kind and on this sum, which is appended if there is none.
    fn add_line(&mut self, names: &[String], form: LetForm) -> usize {
        let list_inputs = |form: &LetForm| {
            let sum = form.sum()?;
            Some((
                Vec::from_iter(sum.terms().map(|term| term.input)),
                sum.0.len(),
            ))
        };
        let is_alike = |line: &Let| match form {
            LetForm::Previous { .. } => line.form == form,
            _ => {
                std::mem::discriminant(&line.form) == std::mem::discriminant(&form)
                    && list_inputs(&line.form) == list_inputs(&form)
            }
        };
        match self.law.lets.iter().position(is_alike) {
            Some(line) => self.interface.inputs.len() + line,
            None => append_line(&mut self.law.lets, self.interface, names, form),
        }
    }
}

/// Makes the tree read the input of each free `lowpass(input, 1)`, which filters nothing.
pub fn bypass_idle_filters(law: &mut Law, context: &Context<'_>) {
    let (skeleton, input_count) = (context.skeleton(), context.task().interface.inputs.len());
    for (input, line) in (input_count..).zip(&law.lets).skip(skeleton.line_count()) {
        if let LetForm::Lowpass { sum, alpha: 1.0 } = &line.form
            && sum.0.len() == 1
        {
            for (site, mut expression) in skeleton.list_free_expressions(&law.tree) {
                expression.substitute(input, sum);
                set_expression(&mut law.tree, site, &expression);
            }
        }
    }
}

/// Appends a line under the first of the `names` that is free, and returns its input index.
pub fn append_line(
    lets: &mut Vec<Let>,
    interface: &Interface,
    names: &[String],
    form: LetForm,
) -> usize {
    let is_free = |name: &String| {
        let declared = [interface.input_names(), interface.controls.names()].concat();
        let mut taken = declared
            .into_iter()
            .chain(lets.iter().map(|line| &*line.name));
        is_name(name) && !taken.any(|other| other.eq_ignore_ascii_case(name))
    };
    let numbered = (2..9).map(|number| format!("{}_{number}", names[names.len() - 1]));
    let mut candidates =
        (names.iter().cloned().chain(numbered)).chain((1..).map(|number| format!("line_{number}")));
    let name = candidates.find(is_free).expect("the numbers do not end");
    lets.push(Let { name, form });
    interface.inputs.len() + lets.len() - 1
}

/// The lines that are a reference less a measurement, with their input indices.
pub fn list_errors(
    lets: &[Let],
    input_count: usize,
) -> impl Iterator<Item = (usize, TrackingError)> {
    (input_count..).zip(lets).filter_map(|(index, line)| {
        let LetForm::Plain {
            sum: Sum(addends),
            range: None,
        } = &line.form
        else {
            return None;
        };
        let [
            reference,
            Addend::Term(Term {
                weight: -1.0,
                input: measurement,
            }),
        ] = addends[..]
        else {
            return None;
        };
        Some((
            index,
            TrackingError {
                reference,
                measurement,
            },
        ))
    })
}

#[cfg(test)]
mod tests {
    use treeforge_policy::{Decision, Policy};

    use super::super::fixtures::{MOUNTAIN_CAR, parse_law, with_context};
    use super::*;

    #[test]
    fn rounding_removes_a_filter_that_filters_nothing() {
        with_context("MountainCar-v0", 0, |context, rng| {
            let parse = |text| parse_law(MOUNTAIN_CAR, text);
            let law = parse("let f = lowpass(v, 0.9999) if f > 0 { right } else { left }");
            let sample = context.replay_sample(context.survey, &law.lets, rng);
            assert_eq!(
                context.round(&law, &sample, 0.001),
                parse("if v > 0 { right } else { left }")
            );
        });
    }

    #[test]
    fn new_lines_are_valid_and_only_a_limit_changes_the_decisions() {
        with_context("Pendulum-v1", 0, |context, rng| {
            let interface = &context.task().interface;
            let tree = format!("torque = {}", interface.input_names().join(" - "));
            let start = parse_law(&interface.to_string(), &tree);
            let template = Policy::new(None, interface.clone(), start.tree.clone());
            let mut stateful_count = 0;
            for _ in 0..100 {
                let mut law = start.clone();
                for _ in 0..3 {
                    add_lines(&mut law, context.survey, context, rng);
                }
                let policy = template.with_law(law);
                policy.validate().unwrap();
                stateful_count += usize::from(policy.is_stateful());
                let Decision::Outputs(outputs) = policy.decide(&[0.5, 0.25, 1.0]) else {
                    panic!("{policy}");
                };
                let is_limited = policy.to_string().contains("limited_");
                assert!(is_limited || (outputs[0] + 0.75).abs() < 1e-5, "{policy}");
            }
            assert!(stateful_count > 90);
        });
    }
}

//! Searches linear controllers with state: filters, PD, and PID with each kind of anti-windup.

mod forms;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoshiro256PlusPlus;
use rayon::prelude::*;
use treeforge_policy::{Addend, Controls, Leaf, LetForm, Policy, Sum, Tree};

use self::forms::{Form, Terms};
use super::identification::estimate_gains;
use super::lines::{Lines, remove_unused_lines};
use super::sequences::{Sample, Sequences, Set};
use super::{
    Front, MAX_LOSS_RATIO, Model, NEGLIGIBLE_LOSS, WARM_START_HANDICAP, fit_trees, tuning,
};
use crate::Settings;
use crate::examples::{Decisions, Examples, Matrix, TrainingProblem, count_max_terms};
use crate::split::round_to_digits;

/// Gains, forms and splits are searched on this many rows.
const SEARCH_ROWS: usize = 6000;
/// The final constants are tuned on this many rows, or on the longest run: the error of an
/// integrator grows with the length of a run.
const FINAL_ROWS: usize = 20_000;
/// Splits are tried if a linear controller leaves more loss than this...
const MIN_LOSS_FOR_SPLITS: f64 = 1e-3;
/// ...and its state multiplies the loss on the output's changes by at most this.
const MAX_CHANGE_RATIO_FOR_SPLITS: f64 = 0.05;
/// No form is tuned unless state multiplies the loss on the output's changes by at most this.
const MAX_CHANGE_RATIO: f64 = 0.95;

/// The controller of one output.
struct Loop {
    model: Model,
    has_warm_start: bool,
    /// The best form that reads no previous output, if a tree on its lines is worth trying.
    tree_base: Option<Policy>,
}

pub(super) fn reads_previous(policy: &Policy) -> bool {
    (policy.lets.iter()).any(|line| matches!(line.form, LetForm::Previous { .. }))
}

/// `None` unless the changes of some output show state.
pub(super) fn search(
    sequences: &Sequences,
    template: &Policy,
    settings: &Settings,
    validation: &Sample<'_>,
) -> Option<Front> {
    let training = sequences.select(&[Set::Training], SEARCH_ROWS);
    let outputs = template.interface.controls.outputs();
    let fit_output = |index: usize| {
        let mut template = template.clone();
        template.interface.controls = Controls::Outputs(vec![outputs[index].clone()]);
        fit_loop(
            &template,
            &training.with_output(index),
            &validation.with_output(index),
        )
    };
    let loops: Vec<Option<Loop>> = (0..outputs.len()).into_par_iter().map(fit_output).collect();
    loops.iter().flatten().next()?;

    let mut rows: Vec<usize> = training.iter_rows(0).collect();
    rows.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(settings.seed));
    let build_examples = |policy: &Policy| {
        let get_column = |output| {
            Vec::from_iter(
                rows.iter()
                    .map(|&row| f64::from(training.get_action(row)[output])),
            )
        };
        let logged = Matrix::from_all_rows(&Vec::from_iter((0..outputs.len()).map(get_column)));
        Examples {
            inputs: Matrix::from_all_rows(&training.replay(policy, &rows)),
            decisions: Decisions::Outputs(logged, outputs.to_vec()),
        }
    };
    let stateless_leaf = TrainingProblem::new(&build_examples(template), rows.len(), settings)
        .fit_leaf(&Vec::from_iter(0..rows.len() as u32));
    let merge = |get_policy: fn(&Loop) -> Option<&Policy>| {
        let parts = loops.iter().map(|part| part.as_ref().and_then(get_policy));
        merge_outputs(&template.with_tree(stateless_leaf.clone()), parts)
    };
    let has_warm_start = loops.iter().flatten().any(|part| part.has_warm_start);
    let mut policies = vec![merge(|part| Some(&part.model.policy))];
    let has_stateless_output = loops.iter().any(Option::is_none);
    if has_stateless_output || loops.iter().flatten().any(|part| part.tree_base.is_some()) {
        let base = merge(|part| part.tree_base.as_ref().or(Some(&part.model.policy)));
        let trees = fit_trees(&build_examples(&base), settings).into_iter();
        policies.extend(
            (trees.filter(|tree| tree.split_count() > 0))
                .map(|tree| remove_unused_lines(&base.with_tree(tree))),
        );
    }
    let max_terms = settings.max_terms.unwrap_or(usize::MAX);
    policies.retain(|policy| count_max_terms(&policy.tree) <= max_terms);
    // Splits that only patch an approximate anti-windup do not help in closed loop, so they must
    // lower the loss by far.
    let validation = validation.with_warm_start(has_warm_start);
    let front = Front::from_policies(policies, &validation, 4.0, MIN_LOSS_FOR_SPLITS)?;
    Some(Front {
        has_warm_start,
        ..front
    })
}

/// `template` has one output.
fn fit_loop(template: &Policy, training: &Sample<'_>, validation: &Sample<'_>) -> Option<Loop> {
    let estimate = estimate_gains(training)?;
    let change_ratio = estimate.loss / estimate.stateless_loss;
    if change_ratio > MAX_CHANGE_RATIO && estimate.slew.is_none() {
        return None;
    }
    let mut template = template.clone();
    if let Controls::Outputs(outputs) = &mut template.interface.controls {
        outputs[0].slew = outputs[0]
            .slew
            .or(estimate.slew.map(|slew| round_to_digits(slew, 4)));
    }
    let terms = Terms::new(&template, training, &estimate)?;
    let fit_form = |&(form, has_warm_start): &(Form, bool)| {
        let training = training.with_warm_start(has_warm_start);
        let policy = tuning::tune_best(terms.list_initial_policies(form, &training), &training)?;
        let loss = validation
            .with_warm_start(has_warm_start)
            .compute_loss(&policy);
        Some((Model { policy, loss }, has_warm_start))
    };
    let forms = [
        (Form::NoIntegrator, false),
        (Form::Positional, false),
        (Form::Velocity, false),
        (Form::BackCalculation, false),
        (Form::Conditional, false),
        (Form::BackCalculationFromReset, false),
        (Form::Velocity, true),
        (Form::BackCalculation, true),
    ];
    let mut best: Option<(Model, bool)> = None;
    let mut tree_bases = Vec::new();
    for form in &forms {
        let max_loss = (best.as_ref()).map_or(f64::INFINITY, |(model, _)| {
            MAX_LOSS_RATIO * model.loss - NEGLIGIBLE_LOSS
        });
        if max_loss > 0.0
            && let Some((model, has_warm_start)) = fit_form(form)
        {
            if !reads_previous(&model.policy) {
                tree_bases.push((
                    tuning::compute_cost(&model.policy, validation),
                    model.policy.clone(),
                ));
            }
            let is_handicapped = has_warm_start && best.as_ref().is_some_and(|best| !best.1);
            let handicap = if is_handicapped {
                WARM_START_HANDICAP
            } else {
                1.0
            };
            if handicap * model.loss < max_loss {
                best = Some((model, has_warm_start));
            }
        }
    }
    let tree_base =
        (tree_bases.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))).map(|(_, policy)| policy);
    let (model, has_warm_start) = best?;
    let simplified = tuning::simplify(model.policy, &training.with_warm_start(has_warm_start));
    let row_count = FINAL_ROWS.max(training.sequences.max_run_length());
    let final_rows = (training.sequences.select(&[Set::Training], row_count))
        .with_output(training.columns.start)
        .with_warm_start(has_warm_start);
    let policy = tuning::finalize(simplified, &final_rows);
    let loss = validation
        .with_warm_start(has_warm_start)
        .compute_loss(&policy);
    let may_need_splits = loss > MIN_LOSS_FOR_SPLITS && change_ratio < MAX_CHANGE_RATIO_FOR_SPLITS;
    Some(Loop {
        model: Model { policy, loss },
        has_warm_start,
        tree_base: tree_base
            .filter(|_| may_need_splits)
            .map(|base| tuning::finalize(tuning::simplify(base, training), training)),
    })
}

/// `base` is one leaf with no lines. Replaces each of its outputs for which `parts` has a policy.
fn merge_outputs<'a>(base: &Policy, parts: impl Iterator<Item = Option<&'a Policy>>) -> Policy {
    let mut lines = Lines::new(base);
    let mut sums: Vec<_> = base.tree.leaves().flat_map(Leaf::sums).cloned().collect();
    let mut outputs = base.interface.controls.outputs().to_vec();
    for (output, part) in parts.enumerate() {
        let Some(part) = part else { continue };
        let mut indices: Vec<usize> = (0..base.interface.inputs.len()).collect();
        let renumber = |sum: &mut Sum, indices: &[usize]| {
            for addend in &mut sum.0 {
                if let Addend::Term(term) = addend {
                    term.input = indices[term.input];
                }
            }
        };
        for mut line in part.lets.clone() {
            if let LetForm::Previous { control } = &mut line.form {
                *control = output;
            }
            line.form
                .sum_mut()
                .into_iter()
                .for_each(|sum| renumber(sum, &indices));
            indices.push(lines.add(&line.name, line.form));
        }
        for sum in part.tree.leaves().flat_map(Leaf::sums) {
            sums[output] = sum.clone();
            renumber(&mut sums[output], &indices);
        }
        outputs[output].slew = part.interface.controls.outputs()[0].slew;
    }
    let mut policy = lines.build_policy(Tree::Leaf(Leaf::Outputs(sums)));
    policy.interface.controls = Controls::Outputs(outputs);
    policy
}

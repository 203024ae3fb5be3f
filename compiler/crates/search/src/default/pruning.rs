//! A greedy walk to ever simpler trees, by removing terms, splits and `let` lines.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use treeforge_policy::algebra::SymmetricMatrix;
use treeforge_policy::{Law, LetForm, Sum, Term, Tree};

use super::Context;
use super::archive::{Archive, Member};
use super::edit::{AffineExpression, set_expression};
use super::evaluator::{Result, draw_fresh_seed};
use super::race::Race;
use super::rng::Rng;
use super::sample::{NodeSample, Sample, compute_unit};
use super::skeleton::Skeleton;
use crate::Grammar;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pruning {
    start: Law,
    /// With the lines of `aggressive`.
    sample: Arc<Sample>,
    /// The simplest tree so far that is better than the start as it stands.
    conservative: Law,
    /// Where the walk stands: a tree that may be better once it is tuned again.
    aggressive: Law,
}

impl Pruning {
    pub fn new(start: Law, sample: Arc<Sample>) -> Self {
        Self {
            conservative: start.clone(),
            aggressive: start.clone(),
            start,
            sample,
        }
    }

    /// Both trees, unless they are the same.
    pub fn list_results(&self, context: &Context<'_>) -> Vec<Member> {
        let mut laws = vec![self.conservative.clone(), self.aggressive.clone()];
        laws.dedup();
        laws.into_iter()
            .map(|law| Member::new(law, 0, context))
            .collect()
    }

    /// Takes the best step, and tells whether there was one whose loss tuning is likely to recover.
    pub fn advance(
        &mut self,
        archive: &Archive,
        context: &Context<'_>,
        rng: &mut Rng,
    ) -> Result<bool> {
        let steps = self
            .list_steps(context)
            .into_iter()
            .map(|law| context.remove_unused_lines(context.limit_terms(law, &self.sample)))
            .map(|law| archive.create_entry(law, context));
        let start = archive
            .create_entry(self.start.clone(), context)
            .into_protected();
        let race = Race {
            first_seed: draw_fresh_seed(rng),
            first_round_episodes: (context.allocation.validation_count / 18).max(1),
            max_episodes: (context.allocation.validation_count / 2).max(3),
            min_survivors: 3,
            elimination_margin: f64::INFINITY,
        };
        let mut ranking = race.rank(std::iter::once(start).chain(steps), &context.evaluator)?;
        let start = ranking.remove(
            ranking
                .iter()
                .position(|entry| entry.is_protected)
                .unwrap_or(0),
        );
        // Of the steps that gain, the longest; otherwise the one that loses least.
        let gaining = ranking
            .iter()
            .filter(|entry| entry.compute_lead(&start).mean >= 0.0);
        let best = gaining
            .min_by(|a, b| a.penalty.total_cmp(&b.penalty))
            .or(ranking.first());
        let Some(best) = best.filter(|best| !best.outcomes.is_empty()) else {
            return Ok(false);
        };
        let lead = best.compute_lead(&start);
        if lead.mean + 0.5 * lead.standard_error()
            < -context.parameters.recoverable_loss * archive.penalty.scale
        {
            return Ok(false);
        }
        if lead.mean >= 0.0 {
            self.conservative = best.law.clone();
        }
        if best.law.lets != self.aggressive.lets {
            self.sample = context.replay_sample(&self.sample, &best.law.lets, rng);
        }
        self.aggressive = best.law.clone();
        Ok(true)
    }

    /// The tree without one of its weakest terms, without several of them, or without one split
    /// or line.
    fn list_steps(&self, context: &Context<'_>) -> Vec<Law> {
        const MAX_SINGLE_REMOVALS: usize = 12;
        let (law, tree, skeleton) = (&self.aggressive, &self.aggressive.tree, context.skeleton());
        let (expressions, nodes) = (
            skeleton.list_free_expressions(tree),
            self.sample.partition(tree),
        );
        let mut terms = Vec::new();
        for (index, (site, expression)) in expressions.iter().enumerate() {
            let node = &nodes[site.node];
            let unit = compute_unit(
                *site,
                node.scales.expression_deviation(expression),
                &context.task().interface,
            );
            if site.output.is_some()
                || expression.terms.len() > 1 && context.grammar() != Grammar::Oblique
            {
                let importance = |term| compute_importance(term, expression, node) / unit;
                terms.extend(
                    expression
                        .terms
                        .iter()
                        .map(|&term| (importance(term), index, term)),
                );
            }
        }
        terms.sort_by(|a, b| a.0.total_cmp(&b.0));
        let bundles = [3, 6, 12].map(|divisor| &terms[..terms.len() / divisor]);
        let removals = terms.chunks(1).take(MAX_SINGLE_REMOVALS).chain(bundles);
        let remove = |removal: &[(f32, usize, Term)], is_refitted: bool| {
            let (mut result, mut expressions) = (tree.clone(), expressions.clone());
            for &(_, index, term) in removal {
                let (site, expression) = &mut expressions[index];
                let position = expression
                    .terms
                    .iter()
                    .position(|other| other.input == term.input);
                if let Some(position) =
                    position.filter(|_| site.output.is_some() || expression.terms.len() > 1)
                {
                    let node = &nodes[site.node];
                    let input = expression.terms[position].input;
                    expression.substitute(
                        input,
                        &fit_replacement(input, expression, node, is_refitted),
                    );
                    set_expression(&mut result, *site, expression);
                }
            }
            result
        };
        let steps = removals
            .flat_map(|removal| [false, true].map(|is_refitted| remove(removal, is_refitted)));
        let steps = steps.filter(|step| step != tree);
        let to_law = |tree| Law {
            lets: law.lets.clone(),
            tree,
        };
        let steps = steps.chain(skeleton.list_split_removals(tree)).map(to_law);
        steps
            .chain(list_line_removals(law, &nodes, skeleton, context.grammar()))
            .collect()
    }
}

/// Refits each free expression of `tree` to its `max_terms` most important terms.
pub fn remove_excess_terms(
    tree: &mut Tree,
    max_terms: usize,
    sample: &Sample,
    skeleton: Skeleton<'_>,
) {
    let mut expressions = skeleton.list_free_expressions(tree);
    expressions.retain(|(_, expression)| expression.terms.len() > max_terms);
    if expressions.is_empty() {
        return;
    }
    let nodes = sample.partition(tree);
    for (site, mut expression) in expressions {
        let node = &nodes[site.node];
        while expression.terms.len() > max_terms {
            let terms = expression.terms.iter();
            let ranked = terms.map(|&term| (compute_importance(term, &expression, node), term));
            let (_, weakest) = ranked
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .expect("a term is in excess");
            let mut refitted = expression.clone();
            refitted.substitute(
                weakest.input,
                &fit_replacement(weakest.input, &expression, node, true),
            );
            expression.terms.retain(|term| term.input != weakest.input);
            if refitted.constants().all(f32::is_finite) {
                expression = refitted;
            }
        }
        set_expression(tree, site, &expression);
    }
}

/// How much of `term` the other terms of `expression` cannot take over.
fn compute_importance(term: Term, expression: &AffineExpression, node: &NodeSample<'_>) -> f32 {
    let replacement = fit_replacement(term.input, expression, node, true);
    let errors = (node.rows.iter()).map(|row| row[term.input] - replacement.evaluate(row));
    let squares: f32 = errors.map(|error| error * error).sum();
    term.weight.abs() * (squares + node.scales.deviations[term.input].powi(2)).sqrt()
}

/// What stands in for `input` in `expression`: its mean or, if `is_refitted`, its regression on the
/// expression's other inputs.
fn fit_replacement(
    input: usize,
    expression: &AffineExpression,
    NodeSample { rows, scales }: &NodeSample<'_>,
    is_refitted: bool,
) -> Sum {
    const MAX_ROWS: usize = 100;
    const MAX_REGRESSORS: usize = 16;
    const RIDGE: f64 = 1e-3;
    let others = expression
        .terms
        .iter()
        .map(|term| term.input)
        .filter(|&other| other != input);
    let others = Vec::from_iter(others.take(MAX_REGRESSORS * usize::from(is_refitted)));
    let (mut matrix, mut right) = (SymmetricMatrix::zero(others.len()), vec![0.0; others.len()]);
    let mut standardized = Vec::new();
    for row in rows.iter().take(MAX_ROWS * usize::from(is_refitted)) {
        let centre = |input: usize| f64::from(row[input] - scales.means[input]);
        standardized.clear();
        standardized.extend(
            others
                .iter()
                .map(|&other| centre(other) / f64::from(scales.deviations[other])),
        );
        matrix.add_outer_product(&standardized, 1.0);
        (right.iter_mut().zip(&standardized))
            .for_each(|(sum, value)| *sum += value * centre(input));
    }
    (0..others.len()).for_each(|index| matrix.add_to_diagonal(index, RIDGE * MAX_ROWS as f64));
    let mut replacement = AffineExpression {
        terms: Vec::new(),
        offset: scales.means[input],
    };
    for (&other, weight) in others.iter().zip(matrix.solve(&right)) {
        replacement.add_weight(
            other,
            weight as f32 / scales.deviations[other],
            &scales.means,
        );
    }
    replacement.to_sum(0)
}

/// Simpler laws for each free line: the tree reads the line's mean, its regression or its sum in its
/// place, or an accumulator loses its `max_increment`. Lines that nothing reads any more are not removed.
pub fn list_line_removals(
    law: &Law,
    nodes: &[NodeSample<'_>],
    skeleton: Skeleton<'_>,
    grammar: Grammar,
) -> Vec<Law> {
    let input_count = nodes[0].scales.means.len() - law.lets.len();
    let mut results = Vec::new();
    for (index, line) in law.lets.iter().enumerate().skip(skeleton.line_count()) {
        let input = input_count + index;
        let mut terms = law
            .lets
            .iter()
            .flat_map(|line| line.form.sum())
            .flat_map(Sum::terms);
        // A sum that stays for another line is the clearest form of its terms.
        if terms.any(|term| term.input == input) && !line.form.is_stateful() {
            continue;
        }
        let mut replacements = vec![(None, false), (None, true)];
        match &line.form {
            LetForm::Plain { sum, .. } | LetForm::Lowpass { sum, .. } => {
                replacements.push((Some(sum), false));
            }
            LetForm::Accumulate { sum, range, .. } => {
                let mut result = law.clone();
                result.lets[index].form = LetForm::Accumulate {
                    sum: sum.clone(),
                    max_increment: None,
                    range: *range,
                };
                results.push(result);
            }
            _ => {}
        }
        for (sum, is_refitted) in replacements {
            let mut result = law.clone();
            for (site, mut expression) in skeleton.list_free_expressions(&law.tree) {
                if expression.terms.iter().all(|term| term.input != input) {
                    continue;
                }
                let fitted = fit_replacement(input, &expression, &nodes[site.node], is_refitted);
                expression.substitute(input, sum.unwrap_or(&fitted));
                if site.output.is_some()
                    || grammar != Grammar::Orthogonal
                    || expression.terms.len() == 1
                {
                    set_expression(&mut result.tree, site, &expression);
                }
            }
            results.push(result);
        }
    }
    results.retain(|result| result != law);
    results
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{MOUNTAIN_CAR, parse_law, with_context};
    use super::*;

    #[test]
    fn what_changes_nothing_is_removed_and_what_matters_stays() {
        with_context("MountainCar-v0", u64::MAX, |context, rng| {
            let start = parse_law(
                MOUNTAIN_CAR,
                "let sum = accumulate(x) in [0, 0]  if x > 7 { coast } else if 0*x + v + sum > 0 { right } else { left }",
            );
            let mut archive = Archive::new(0);
            archive
                .submit(
                    vec![
                        Member::new(parse_law(MOUNTAIN_CAR, "left"), 1, context),
                        Member::new(start.clone(), 2, context),
                    ],
                    context,
                )
                .unwrap();
            let mut pruning =
                Pruning::new(start.clone(), context.collect_sample(&start, 0).unwrap());
            while pruning.advance(&archive, context, rng).unwrap() {}
            let results = Vec::from_iter(
                pruning
                    .list_results(context)
                    .into_iter()
                    .map(|member| member.entry.law),
            );
            assert_eq!(
                results,
                [parse_law(MOUNTAIN_CAR, "if v > 0 { right } else { left }")]
            );
        });
    }
}

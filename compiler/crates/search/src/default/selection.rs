//! The last step of the search, which picks the winner.

use treeforge_policy::{Law, MAX_INPUTS, MAX_LETS};
use treeforge_rollout::{Candidate, Score};

use super::Context;
use super::archive::Archive;
use super::authority::widen_accumulators;
use super::evaluator::{Result, allow_exhaustion, draw_fresh_seed, has_failed};
use super::guards::{replace_body, strip_guards};
use super::race::{Entry, Race};
use super::rng::Rng;
use super::rounding::TOLERANCES;

/// Lowers the step limit, so that the winner's own validation and its comparison with the initial law
/// still fit.
pub fn reserve_final_steps(archive: &Archive, context: &mut Context<'_>) {
    let task = context.evaluator.task;
    let max_steps = f64::from(task.conditions.max_steps);
    let validation_steps =
        (1.2 * archive.mean_length()).min(max_steps) * archive.validation_count as f64;
    let validation_count = if task.to_start_law().is_some() {
        5.0
    } else {
        1.0
    };
    let reserve = (validation_steps + max_steps) * validation_count;
    context.evaluator.step_limit = context.budget.saturating_sub(reserve as u64);
}

/// Puts the `winner`, or the initial law if that is as good, first in the `standings`, with its score
/// on the validation seeds.
pub fn select_winner(
    mut winner: Law,
    standings: &mut Vec<Candidate>,
    archive: &Archive,
    context: &mut Context<'_>,
    rng: &mut Rng,
) -> treeforge_policy::Result<()> {
    let task = context.evaluator.task;
    let initial = task.to_start_law();
    (context.evaluator.step_limit, context.evaluator.conditions) =
        (context.budget, task.conditions.fast());
    if let Some(initial) = &initial {
        let preferred = allow_exhaustion(compare_with_initial(winner, initial, context, rng))?;
        winner = preferred.unwrap_or_else(|| initial.clone());
    }
    let seeds = archive.first_seed..archive.first_seed + archive.validation_count;
    let score = match standings.iter().find(|candidate| candidate.law == winner) {
        Some(known) => known.score,
        None => match allow_exhaustion(context.evaluator.run(&[(&winner, seeds)]))? {
            Some(outcomes) if !has_failed(&outcomes[0]) => Score::from_outcomes(&outcomes[0]),
            // The budget pays for no score, and the archive's best is no proven replacement.
            None if standings.is_empty() || initial.is_some() => Score::default(),
            _ => return Ok(()),
        },
    };
    // A simpler tree that scores as high has lost on more episodes, so its score is sampling noise.
    standings.retain(|other| {
        score.episodes > 0
            && (other.law.complexity() > winner.complexity() || other.score.mean < score.mean)
    });
    standings.insert(0, Candidate { law: winner, score });
    Ok(())
}

/// Races `leader` at several precisions against the best member of each size up to its own.
pub fn race_roundings(
    leader: &Law,
    archive: &Archive,
    context: &Context<'_>,
    rng: &mut Rng,
) -> Result<Law> {
    let leader = &widen_accumulators(leader, archive, context, rng)?;
    let sample = context.collect_sample(leader, draw_fresh_seed(rng))?;
    let stride = (32 / context.allocation.validation_count as usize).clamp(1, 3);
    let roundings = (TOLERANCES.iter().step_by(stride))
        .map(|&tolerance| context.round(leader, &sample, tolerance));
    // With its own lines, an archived law would undo the widening.
    let is_extended = context.skeleton().is_extended_by(leader);
    let niches = (0..=leader.tree.split_count()).map(|splits| (splits, false));
    let niches = niches.chain((0..leader.tree.split_count()).map(|splits| (splits, is_extended)));
    let champions = niches.filter_map(|niche| archive.with_niche(niche).next());
    let laws = roundings.chain(champions.map(|member| member.entry.law.clone()));
    let mut race = context.create_comparison_race(rng);
    race.max_episodes *= 2;
    let ranking = race.rank(
        laws.map(|law| archive.create_entry(law, context)),
        &context.evaluator,
    );
    Ok(ranking?.swap_remove(0).law)
}

/// The first of these that no other beats by more than two standard errors: `initial`, `winner`
/// below the guards of `initial`, and `winner`.
fn compare_with_initial(
    winner: Law,
    initial: &Law,
    context: &Context<'_>,
    rng: &mut Rng,
) -> Result<Law> {
    let sample = context.collect_sample(initial, draw_fresh_seed(rng))?;
    let (interface, body) = (
        &context.task().interface,
        strip_guards(&initial.tree, &sample),
    );
    let guarded = (*body != initial.tree)
        .then(|| context.remove_unused_lines(replace_body(initial, body, &winner, interface)))
        .filter(|law| law.tree.split_count() <= context.max_splits())
        .filter(|law| law.lets.len() <= MAX_LETS.min(MAX_INPUTS - interface.inputs.len()));
    let laws: Vec<Law> = [Some(initial.clone()), guarded, Some(winner)]
        .into_iter()
        .flatten()
        .collect();
    let race = context.create_comparison_race(rng);
    let max_episodes = race
        .max_episodes
        .min(context.evaluator.count_affordable_episodes() / 4)
        .max(2);
    let race = Race {
        first_round_episodes: max_episodes,
        max_episodes,
        ..race
    };
    let entries = laws
        .iter()
        .map(|law| Entry::new(law.clone(), 0.0).into_protected());
    let mut ranking = race.rank(entries, &context.evaluator)?;
    let is_unbeaten = |entry: &Entry| {
        let lead = ranking[0].compute_lead(entry);
        lead.mean <= 2.0 * lead.standard_error() && !has_failed(&entry.outcomes)
    };
    let preferred = (laws.into_iter()).find(|law| {
        ranking
            .iter()
            .any(|entry| entry.law == *law && is_unbeaten(entry))
    });
    Ok(preferred.unwrap_or_else(|| ranking.swap_remove(0).law))
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{MOUNTAIN_CAR, parse_law, with_context};
    use super::*;

    #[test]
    fn a_tie_keeps_the_initial_tree_and_a_better_tree_keeps_its_guard() {
        with_context("MountainCar-v0", u64::MAX, |context, rng| {
            let body = "if v > 0 { right } else { left }";
            let guard = |body| {
                parse_law(
                    MOUNTAIN_CAR,
                    &format!("if x > 7 {{ coast }} else {{ {body} }}"),
                )
            };
            let mut compare = |winner, initial| {
                compare_with_initial(
                    parse_law(MOUNTAIN_CAR, winner),
                    &guard(initial),
                    context,
                    rng,
                )
                .unwrap()
            };
            assert_eq!(
                compare("if 2*v > 0 { right } else { left }", body),
                guard(body)
            );
            assert_eq!(compare(body, "left"), guard(body));
        });
    }
}

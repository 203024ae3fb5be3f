//! The first races, which fill the archive and tell how many episodes the budget holds.

use treeforge_policy::Law;
use treeforge_rollout::Score;

use super::Context;
use super::archive::{Archive, Member};
use super::evaluator::Result;
use super::exploration::Exploration;
use super::guards::strip_guards;
use super::mutation::list_constant_trees;
use super::origin::Origin;
use super::race::{Entry, Race};
use super::rng::Rng;

/// Races the constant trees, and then many of the smallest random ones. Submits both winners and the
/// task's own laws, and starts a trial from the best.
pub fn run_opening(
    archive: &mut Archive,
    context: &mut Context<'_>,
    rng: &mut Rng,
) -> Result<Exploration> {
    const MAX_RANDOM_TREES: f64 = 2000.0;
    let task = context.evaluator.task;
    let constants = list_constant_trees(&task.interface).into_iter();
    let constant = find_best(
        constants.map(|tree| Entry::new(tree.into(), 0.0)).collect(),
        context,
        rng,
    )?;
    let episode_count = context.allocation.episode_count;
    let count = (context.parameters.opening_factor * episode_count.sqrt()).min(episode_count / 8.0);
    let count = count.clamp(2.0, MAX_RANDOM_TREES) as usize;
    let laws = Origin::from_survey(context, rng).propose(count, context.min_splits(), context, rng);
    let mut laws: Vec<(Law, u64)> = vec![(find_best(laws, context, rng)?.law, 2)];
    let penalty = &context.evaluator.constraints;
    archive.constant_return = Some(penalty.compute_plain_score(&constant.outcomes).mean);
    laws.insert(
        0,
        (
            context
                .task()
                .sketch()
                .map_or(constant.law, |sketch| sketch.policy.to_law()),
            1,
        ),
    );
    if let Some(initial) = task.to_start_law() {
        let seeds = archive.first_seed..archive.first_seed + 1;
        let outcomes = context.evaluator.evaluate(&[(&initial, seeds)])?;
        context.shrink_allocation(Score::from_outcomes(&outcomes[0]).mean_length());
        let sample = context.collect_sample(&initial, archive.first_seed)?;
        let body = Law {
            lets: initial.lets.clone(),
            tree: strip_guards(&initial.tree, &sample).clone(),
        };
        laws.extend([(context.remove_unused_lines(body), 3), (initial, 3)]);
    }
    let admissible = (task.initial_laws.iter()).filter(|law| context.is_admissible(law));
    let entries = Vec::from_iter(admissible.map(|law| Entry::new(law.clone(), 0.0)));
    laws.extend(entries.iter().map(|entry| entry.law.clone()).zip(4..));
    if !entries.is_empty() {
        // Their episodes may be far longer than those of random trees.
        find_best(entries, context, rng)?;
    }
    archive.validation_count = context.allocation.validation_count;
    let members = laws
        .into_iter()
        .map(|(law, lineage)| Member::new(law, lineage, context));
    archive.submit(members.collect(), context)?;
    Exploration::from_leader(archive, context, rng)
}

fn find_best(mut entries: Vec<Entry>, context: &mut Context<'_>, rng: &mut Rng) -> Result<Entry> {
    let race = Race {
        max_episodes: 9,
        ..context.create_proposal_race(rng)
    };
    if let [only] = &mut entries[..] {
        // Otherwise it would win without an episode.
        only.is_protected = true;
    }
    let winner = race.rank(entries, &context.evaluator)?.swap_remove(0);
    context.shrink_allocation(Score::from_outcomes(&winner.outcomes).mean_length());
    Ok(winner)
}

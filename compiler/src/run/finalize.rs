//! From a finished search to its result files.

use treeforge_emit::{Backend, Options};
use treeforge_policy::{Error, Hint, Law, Policy, Result, Tree, files, simplify};
use treeforge_rollout::{
    self as rollout, Candidate, Caveat, Evaluation, InputStatistics, Outcome, PlantBackend,
    PlantDescription, Score,
};
use treeforge_rules::Rules;
use treeforge_search::{self as search, SEARCH_SEEDS, SearchProgress, Task, default};
use treeforge_verify::{Artifact, verify};

use super::directory::{self, BEST, BLOB, FRONT, RUST, RunDirectory};
use super::layout::format_layout_comment;
use super::page::MAX_EPISODES;
use super::ranges::{infer_ranges, set_ranges};
use super::record::{FrontEntry, Summary, describe_score};
use super::shield::{ShieldCheck, restrict_ranges};

/// Simplifies, scores, emits and verifies. `template` holds the plant's name and declarations.
/// Also returns the outcomes behind the summary's score.
pub(super) fn finalize(
    directory: &RunDirectory,
    task: &Task<'_>,
    shield: Option<&Rules>,
    template: &Policy,
    result: SearchProgress,
    seconds: f64,
    progress: Vec<(u64, f64)>,
) -> Result<(Summary, Vec<Outcome>)> {
    let (plant, conditions) = (task.simulator, &task.conditions);
    let Some(winner) = result.best else {
        return Err(Error::Plant(format!(
            "{} gave no tree a finite return",
            plant.description().name
        ))
        .with_hint(Hint::CheckPlant));
    };
    let episodes = count_scoring_episodes(task, &winner.score);
    let seeds = SEARCH_SEEDS.start..SEARCH_SEEDS.start + (episodes / 20).clamp(4, 64);
    let mut inputs: Vec<f32> = rollout::record_episodes(
        plant,
        task.controller(&winner.law),
        seeds,
        &conditions.for_sampling(),
    )?
    .into_iter()
    .flat_map(|episode| episode.inputs)
    .collect();
    inputs.extend(rollout::run_random_episodes(plant, conditions.max_steps)?.concat());
    // Without ranges, which the plant may exceed, simplification changes no decision at all.
    let unbounded = set_ranges(&template.interface, std::iter::repeat(None));
    let initial = task.to_start_law();
    let is_start = |law: &Law| initial.as_ref() == Some(law);
    let unbounded = Policy::new(None, unbounded, Tree::action(0));
    let simplified = |Candidate { law, score }| Candidate {
        law: if is_start(&law) || task.sketch().is_some() {
            law
        } else {
            simplify::exact(&unbounded.with_law(law)).to_law()
        },
        score,
    };
    let winner = simplified(winner);
    let front = search::compute_front(
        result.front.into_iter().map(simplified).collect(),
        Some(&winner),
    );
    let observed = InputStatistics::from_columns(&inputs, template.interface.inputs.len());
    let laws: Vec<&Law> = front.iter().map(|candidate| &candidate.law).collect();
    let template = Policy {
        interface: infer_ranges(&template.interface, &observed, &laws),
        ..template.clone()
    };
    let matches_constant = front
        .iter()
        .any(|other| other.law.complexity() == 0.0 && other.score.mean >= winner.score.mean);
    let mut policy = template.with_law(winner.law);
    if let Some(rules) = shield {
        restrict_ranges(rules, &mut policy, &task.interface)?;
    }
    let outcomes = rollout::run_episodes(plant, &policy, 0..episodes, conditions)?;
    let Evaluation { score, constraints } = Evaluation::from_outcomes(&outcomes, 0, conditions);
    let mut caveats = rollout::find_caveats(plant, policy.controller(), 0, conditions, &score)?;
    caveats.extend(is_start(&policy.to_law()).then_some(Caveat::StartKept));
    caveats.extend(matches_constant.then_some(Caveat::NothingBeatAConstant));
    let comments: String = constraints
        .iter()
        .map(|result| format!("# {result}\n"))
        .collect();
    let layout = format_layout_comment(plant)?;
    let text = format!(
        "# {}\n{comments}{policy}{layout}",
        describe_score(&score, &caveats)
    );
    files::write(&directory.file(BEST), text)?;

    let mut artifacts = Vec::new();
    for (name, backend) in [(RUST, Backend::Rust), (BLOB, Backend::Blob)] {
        files::write(
            &directory.file(name),
            treeforge_emit::emit(&policy, &Options::new(backend))?,
        )?;
        artifacts.push(Artifact::load(&directory.file(name))?.with_name(name));
    }
    let summary = Summary {
        mean: score.mean,
        sd: score.sd,
        episodes,
        terminated_count: score.terminated_count,
        mean_length: Some(score.mean_length()),
        constraints,
        shield_check: (shield.map(|rules| ShieldCheck::new(rules, &policy))).transpose()?,
        caveats,
        splits: policy.tree.split_count(),
        complexity: policy.complexity(),
        steps: result.steps,
        seconds,
        front: write_front(directory, &policy, &layout, front)?,
        progress,
        verified: verify(&policy, &inputs, &artifacts)?,
    };
    Ok((summary, outcomes))
}

/// As many episodes as take a small fraction of the search's time, or `MIN_SCORING_NANOS` if that is longer.
fn count_scoring_episodes(task: &Task<'_>, search_score: &Score) -> u64 {
    const MIN_SCORING_NANOS: f64 = 2e8;
    let description = task.simulator.description();
    let max_steps = u64::from(task.conditions.max_steps);
    let length = (search_score.steps.checked_div(search_score.episodes))
        .map_or(max_steps, |length| length.clamp(1, max_steps));
    let default_budget = default::default_budget(description);
    let budget = task.budget.unwrap_or(default_budget);
    // The step cost of a plant in another process may be a measured one, on which a run with an
    // explicit budget must not depend.
    let (min_steps, max_budget) = match description.backend {
        PlantBackend::Python | PlantBackend::Fmu => (0, budget),
        _ => (
            (MIN_SCORING_NANOS / description.step_nanos) as u64,
            default_budget,
        ),
    };
    let steps = (budget / 20)
        .max(min_steps)
        .min(max_budget / 20)
        .min(5_000_000);
    let max_count = if description.block_size > 1 {
        10_000
    } else {
        1000
    };
    // Rounding up to a hundred long episodes must not cost many times the search.
    let affordable_count = (budget.max(min_steps) / length).max(10);
    let count = (steps / length)
        .next_multiple_of(100)
        .clamp(100, max_count)
        .min(affordable_count);
    if task.conditions.constraints.is_empty() {
        return count;
    }
    count.max(count_constraint_episodes(description, budget, length))
}

/// The bound on a violation rate falls with the number of episodes, so these take about a tenth of
/// the time of a search of `budget` steps. The count has one significant digit.
fn count_constraint_episodes(plant: &PlantDescription, budget: u64, episode_length: u64) -> u64 {
    /// Roughly the cost of a step of the exact form, in steps on lanes.
    const SCALAR_COST_RATIO: u64 = 5;
    let cost_ratio = if plant.block_size > 1 {
        SCALAR_COST_RATIO
    } else {
        1
    };
    let count = (budget / 10 / cost_ratio / episode_length).clamp(1, MAX_EPISODES);
    count - count % 10_u64.pow(count.ilog10())
}

fn write_front(
    directory: &RunDirectory,
    template: &Policy,
    layout_comment: &str,
    front: Vec<Candidate>,
) -> Result<Vec<FrontEntry>> {
    let path = directory.file(FRONT);
    std::fs::create_dir_all(&path).map_err(Error::io(&path))?;
    let write = |(index, Candidate { law, score }): (usize, Candidate)| {
        let (splits, complexity) = (law.tree.split_count(), law.complexity());
        let file = directory::format_front_name(index, splits);
        files::write(
            &path.join(&file),
            format!(
                "# In the search: {score}\n{}{layout_comment}",
                template.with_law(law)
            ),
        )?;
        Ok(FrontEntry {
            file,
            splits,
            complexity,
            score,
        })
    };
    front.into_iter().enumerate().map(write).collect()
}

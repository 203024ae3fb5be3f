//! Small trees that imitate a teacher on its plant, by DAgger (Ross, Gordon and Bagnell, 2011).
//!
//! The teacher runs first (`assessment`). Then each round fits one student of each size to all labels
//! so far (`fitting`, `soft_tree`), races the fits by return, runs the winners, and has the teacher
//! label the states that they visit (`dataset`). A teacher with state lends its students `let` lines
//! (`teacher_state`).

mod assessment;
mod dataset;
mod fitting;
mod soft_tree;
mod teacher_state;

use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use treeforge_policy::{Error, Law, Policy, Result, Tree};
use treeforge_rollout::{
    AnyController, Candidate, Conditions, Outcome, Score, Simulator, record_episodes,
};

pub use self::assessment::{Baseline, TeacherAssessment};
use self::dataset::Dataset;
use self::fitting::Fitter;
use crate::Settings;
use crate::examples::count_max_terms;
use crate::race::{BudgetedPlant, Entry, compute_lead, find_best};

type Rng = rand_xoshiro::Xoshiro256PlusPlus;

/// The numbers of splits that have a student, up to the limit.
const SPLIT_COUNTS: [usize; 8] = [0, 1, 2, 3, 5, 7, 15, 31];
/// The same for students with `let` lines.
const STATEFUL_SPLIT_COUNTS: [usize; 3] = [0, 1, 3];
const MAX_ROUND_COUNT: u64 = 12;
/// A round runs at least about this many episodes for labels.
const MIN_ROUND_EPISODES: u64 = 6;
/// Imitation ends once a student has matched the teacher's return, but not before this many rounds.
const MIN_ROUND_COUNT: usize = 3;
/// The rounds in which trees are also fitted anew, and not only from the previous student.
const COLD_ROUNDS: [usize; 3] = [0, 2, 5];
/// A term must save this fraction of the loss that `distill` asks of it. The search prunes further.
const PENALTY_FACTOR: f64 = 0.3;
/// A small budget has one lineage, and gives one student, for this many of its episodes.
const EPISODES_PER_STUDENT: f64 = 40.0;
/// The rows that one fit draws from the data.
const SAMPLE_ROWS: usize = 32_000;
/// The most episodes of a student in the race of a round, and in the final race.
const MAX_RACE_EPISODES: [u64; 2] = [128, 512];
/// The fractions of the step budget: for the teacher's episodes, the baselines, the labelled episodes,
/// the races of all rounds, and the final race.
const BUDGET_FRACTIONS: [f64; 5] = [0.08, 0.04, 0.33, 0.35, 0.2];
/// The teacher's own episodes take at most this fraction of its steps.
const DEMONSTRATION_FRACTION: f64 = 0.2;

/// What [`imitate`] is asked to do.
#[derive(Clone)]
pub struct ImitationTask<'a> {
    /// The plant.
    pub simulator: &'a dyn Simulator,
    /// The controller to imitate.
    pub teacher: AnyController<'a>,
    /// The teacher, if it is a policy: its students may read its `let` lines.
    pub teacher_law: Option<Law>,
    /// The declarations of the students.
    pub template: &'a Policy,
    /// How episodes run.
    pub conditions: Conditions,
    /// The limits on the students, and the seed. The columns and the plant are not read.
    pub settings: Settings,
    /// Whether each condition must weigh every input.
    pub has_dense_conditions: bool,
    /// The first of the episodes' seeds. Fewer than 2²⁴ are used.
    pub first_seed: u64,
    /// About how many steps of the plant to spend. It never spends more than half as many again.
    pub step_budget: u64,
    /// The most decisions to request from the teacher.
    pub max_teacher_steps: u64,
}

/// What [`imitate`] reports while it runs.
#[derive(Clone, Copy, Debug)]
pub enum ImitationEvent<'a> {
    /// The teacher has run; no student has yet.
    Teacher(&'a TeacherAssessment),
    /// A round has ended.
    Round {
        /// The fraction of the rounds that are done.
        completed_fraction: f64,
        /// The best student of the round.
        best: &'a Candidate,
    },
}

/// The outcome of [`imitate`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imitation {
    /// How the teacher does.
    pub assessment: TeacherAssessment,
    /// The students that no simpler one matches, simplest first.
    pub students: Vec<Candidate>,
    /// The steps of the plant that were run.
    pub step_count: u64,
    /// The decisions that were requested from the teacher.
    pub teacher_step_count: u64,
}

/// The successive students of one size.
struct Lineage {
    split_count: usize,
    /// Whether it may read the `let` lines.
    has_lets: bool,
    /// The latest tree, on the inputs and all `let` lines.
    tree: Option<Tree>,
    /// The winner of each round, in order.
    students: Vec<Entry>,
}

struct Trainer<'a> {
    task: &'a ImitationTask<'a>,
    plant: BudgetedPlant<'a>,
    dataset: Dataset<'a>,
    /// The task's declarations, and the `let` lines that a student may read.
    features: Policy,
    lineages: Vec<Lineage>,
    teacher_outcomes: Vec<Outcome>,
    teacher_step_count: u64,
    /// The first seed of the next labelled episodes.
    next_seed: u64,
    rng: Rng,
}

/// Trains students of several sizes. No result depends on the threads.
pub fn imitate(
    task: &ImitationTask<'_>,
    mut on_event: impl FnMut(ImitationEvent<'_>),
) -> Result<Imitation> {
    /// The step limit is shortened until the budget holds this many episodes.
    const MIN_EPISODES: u64 = 20;
    let [
        teacher_steps,
        baseline_steps,
        label_steps,
        race_steps,
        final_steps,
    ] = BUDGET_FRACTIONS.map(|fraction| (fraction * task.step_budget as f64) as u64);
    let max_steps = u64::from(task.conditions.for_sampling().max_steps)
        .min(task.step_budget / MIN_EPISODES)
        .min(task.max_teacher_steps / 3);
    if max_steps == 0 {
        return Err(Error::Invalid(
            "the budget, or the limit on the teacher's steps, is too small for one episode of the teacher".into(),
        ));
    }
    let mut plant = BudgetedPlant {
        simulator: task.simulator,
        conditions: task
            .conditions
            .fast()
            .with_max_steps(Some(max_steps as u32)),
        first_seed: task.first_seed,
        step_limit: task.step_budget + task.step_budget / 2,
        step_count: 0,
    };
    let teacher_steps =
        teacher_steps.min((DEMONSTRATION_FRACTION * task.max_teacher_steps as f64) as u64);
    let demonstrations =
        assessment::record_demonstrations(&mut plant, task.teacher, teacher_steps)?;
    let (assessment, is_ahead) = assessment::assess_teacher(
        &mut plant,
        task.template,
        &demonstrations,
        task.conditions.max_steps,
        baseline_steps,
    )?;
    on_event(ImitationEvent::Teacher(&assessment));

    let width = task.template.interface.controls.width();
    let (is_history_dependent, probe_count) =
        teacher_state::depends_on_history(task.teacher, &demonstrations[0], width)?;
    let build_dataset = |lets| {
        Dataset::new(
            (task.teacher, assessment.score),
            is_history_dependent,
            task.template,
            lets,
            &demonstrations,
        )
    };
    let mut dataset = build_dataset(Vec::new());
    if dataset.is_empty() {
        return Err(Error::Plant(format!(
            "{} gave the teacher no step with finite inputs",
            task.simulator.description().name
        )));
    }
    let model = task.teacher_law.clone().or_else(|| {
        let recover = || teacher_state::recover_state(&dataset, task.template, &task.settings);
        (is_history_dependent && task.settings.allows_state && is_ahead)
            .then(recover)?
            .map(|policy| policy.to_law())
    });
    let model = model.filter(|law| task.settings.allows_state || law.lets.is_empty());
    let lets = model.as_ref().map_or(Vec::new(), |law| law.lets.clone());
    if !lets.is_empty() {
        dataset = build_dataset(lets.clone());
    }
    let max_student_count =
        (task.step_budget as f64 / assessment.score.mean_length() / EPISODES_PER_STUDENT).max(2.0)
            as usize;
    let mut trainer = Trainer {
        task,
        plant,
        dataset,
        lineages: take_evenly(list_lineages(task, !lets.is_empty()), max_student_count),
        features: task.template.with_law(Law {
            lets,
            tree: Tree::action(0),
        }),
        teacher_outcomes: assessment::list_outcomes(&demonstrations),
        teacher_step_count: assessment.score.steps + probe_count,
        next_seed: task.first_seed + MAX_RACE_EPISODES[1],
        rng: Rng::seed_from_u64(task.settings.seed),
    };

    let label_steps = label_steps.min(
        task.max_teacher_steps
            .saturating_sub(trainer.teacher_step_count),
    );
    let episode_count = (label_steps as f64 / assessment.score.mean_length()) as u64;
    // More labels from a teacher that a baseline matches would only take steps from the search.
    let round_count =
        1 + u64::from(is_ahead) * (episode_count / MIN_ROUND_EPISODES).min(MAX_ROUND_COUNT - 1);
    for round in 0..round_count as usize {
        if round > 0 {
            trainer.label_students(round, episode_count / (round_count - 1))?;
        }
        let Some(best) = trainer.fit_students(round, race_steps / round_count)? else {
            break;
        };
        on_event(ImitationEvent::Round {
            completed_fraction: (round + 1) as f64 / round_count as f64,
            best: &to_candidate(&best),
        });
        if round + 1 >= MIN_ROUND_COUNT && trainer.has_matched_teacher(&best) {
            break;
        }
    }
    let students = take_evenly(trainer.select_front(model, final_steps)?, max_student_count);
    Ok(Imitation {
        assessment,
        students,
        step_count: trainer.plant.step_count,
        teacher_step_count: trainer.teacher_step_count,
    })
}

fn list_lineages(task: &ImitationTask<'_>, has_lets: bool) -> Vec<Lineage> {
    let max_splits = task
        .settings
        .max_splits
        .min(SPLIT_COUNTS[SPLIT_COUNTS.len() - 1]);
    // A leaf with an action is a constant, which needs no teacher.
    let min_splits = usize::from(task.template.interface.controls.outputs().is_empty());
    let stateless = SPLIT_COUNTS.iter().map(|&count| (false, count));
    let stateful = STATEFUL_SPLIT_COUNTS
        .iter()
        .filter(|_| has_lets)
        .map(|&count| (true, count));
    let mut sizes = Vec::from_iter(
        stateless
            .chain(stateful)
            .map(|(has_lets, count)| (has_lets, count.min(max_splits))),
    );
    sizes.dedup();
    sizes.retain(|&(_, count)| count >= min_splits);
    let create = |(has_lets, split_count)| Lineage {
        split_count,
        has_lets,
        tree: None,
        students: Vec::new(),
    };
    sizes.into_iter().map(create).collect()
}

/// At most `max_count` of the `items`, evenly spaced, and ending with the last.
fn take_evenly<T>(items: Vec<T>, max_count: usize) -> Vec<T> {
    let count = items.len();
    let is_kept = |index: usize| index * max_count / count < (index + 1) * max_count / count;
    (items.into_iter().enumerate())
        .filter_map(|(index, item)| is_kept(index).then_some(item))
        .collect()
}

fn to_candidate(entry: &Entry) -> Candidate {
    Candidate {
        law: entry.policy.to_law(),
        score: Score::from_outcomes(&entry.outcomes),
    }
}

impl Trainer<'_> {
    fn has_matched_teacher(&self, student: &Entry) -> bool {
        let lead = compute_lead(&student.outcomes, &self.teacher_outcomes);
        lead.episodes > 0 && lead.mean >= lead.standard_error()
    }

    /// `None` if `law` is invalid, or exceeds a limit.
    fn create_entry(&self, mut law: Law, size: usize) -> Option<Entry> {
        let settings = &self.task.settings;
        law.remove_unused_lets(self.features.interface.inputs.len(), 0);
        let policy = self.features.with_law(law);
        let is_admissible = policy.tree.split_count() <= settings.max_splits
            && count_max_terms(&policy.tree) <= settings.max_terms.unwrap_or(usize::MAX)
            && (settings.oblique
                || policy
                    .tree
                    .conditions()
                    .all(|condition| condition.terms.len() == 1))
            && policy.validate().is_ok();
        is_admissible.then(|| Entry::new(policy, size))
    }

    /// Calls `fit` in parallel, with each lineage and a fitter on a new sample of its data.
    fn fit_lineages(
        &mut self,
        round: usize,
        penalty_factor: f64,
        fit: impl Fn(&Lineage, &Fitter<'_>, &mut Rng) -> Vec<Tree> + Sync,
    ) -> Vec<Vec<Tree>> {
        let seed: u64 = self.rng.random();
        let (dataset, features, settings) = (&self.dataset, &self.features, &self.task.settings);
        let has_dense_conditions = self.task.has_dense_conditions;
        let fit_lineage = |(index, lineage): (usize, &Lineage)| {
            let rng = &mut Rng::seed_from_u64(seed ^ index as u64);
            let column_count = features.interface.inputs.len()
                + usize::from(lineage.has_lets) * features.lets.len();
            let examples = dataset.sample_examples(index, round, column_count, SAMPLE_ROWS, rng);
            fit(
                lineage,
                &Fitter::new(&examples, settings, has_dense_conditions, penalty_factor),
                rng,
            )
        };
        self.lineages
            .par_iter()
            .enumerate()
            .with_max_len(1)
            .map(fit_lineage)
            .collect()
    }

    /// The valid ones of the `trees` of each lineage, each with its entry, whose size is the lineage's index.
    fn create_entries(&self, trees: Vec<Vec<Tree>>) -> (Vec<Tree>, Vec<Entry>) {
        let (mut valid_trees, mut entries) = (Vec::new(), Vec::<Entry>::new());
        for (index, trees) in trees.into_iter().enumerate() {
            for tree in trees {
                let law = Law {
                    lets: self.features.lets.clone(),
                    tree: tree.clone(),
                };
                if let Some(entry) = self.create_entry(law, index)
                    && !entries
                        .iter()
                        .any(|other| other.size == index && other.policy == entry.policy)
                {
                    valid_trees.push(tree);
                    entries.push(entry);
                }
            }
        }
        (valid_trees, entries)
    }

    /// Gives each lineage a new student, and returns the best of them.
    fn fit_students(&mut self, round: usize, step_budget: u64) -> Result<Option<Entry>> {
        let mut grown = [Vec::new(), Vec::new()];
        let is_cold = COLD_ROUNDS.contains(&round);
        if is_cold {
            // One greedy growth gives all sizes, so the largest lineage of each kind runs it.
            let largest = [false, true].map(|has_lets| {
                self.lineages
                    .iter()
                    .rfind(|lineage| lineage.has_lets == has_lets)
                    .map(|lineage| lineage.split_count)
            });
            let fronts = self.fit_lineages(round, PENALTY_FACTOR, |lineage, fitter, _| {
                if largest[usize::from(lineage.has_lets)] == Some(lineage.split_count) {
                    fitter.grow_trees(lineage.split_count)
                } else {
                    Vec::new()
                }
            });
            for (lineage, front) in self.lineages.iter().zip(fronts) {
                grown[usize::from(lineage.has_lets)].extend(front);
            }
        }
        let proposals = self.fit_lineages(round, PENALTY_FACTOR, |lineage, fitter, rng| {
            let grown = grown[usize::from(lineage.has_lets)]
                .iter()
                .rfind(|tree| tree.split_count() <= lineage.split_count);
            let mut trees = Vec::from_iter(
                lineage
                    .tree
                    .iter()
                    .chain(grown)
                    .map(|tree| fitter.refit_tree(tree)),
            );
            trees.extend(grown.and_then(|tree| fitter.finish_grown_tree(tree)));
            trees.extend(
                is_cold
                    .then(|| fitter.fit_random_tree(lineage.split_count, rng))
                    .flatten(),
            );
            trees
        });
        let (trees, mut entries) = self.create_entries(proposals);
        // A round with several fits of each size has more to decide.
        let step_budget = if is_cold {
            2 * step_budget
        } else {
            2 * step_budget / 3
        };
        self.plant
            .race(&mut entries, step_budget, MAX_RACE_EPISODES[0])?;
        for (index, lineage) in self.lineages.iter_mut().enumerate() {
            if let Some(best) = find_best(
                entries
                    .iter()
                    .enumerate()
                    .filter(|(_, entry)| entry.size == index),
            ) {
                lineage.tree = Some(trees[best].clone());
                lineage.students.push(entries[best].clone());
            }
        }
        Ok(self
            .find_leader()
            .and_then(|index| self.lineages[index].students.last().cloned()))
    }

    /// The index of the lineage with the best latest student.
    fn find_leader(&self) -> Option<usize> {
        let lineages = self.lineages.iter().enumerate();
        find_best(lineages.filter_map(|(index, lineage)| Some((index, lineage.students.last()?))))
    }

    /// Runs the latest students on about `episode_count` new episodes, and has them labelled. The
    /// leader takes about half of them.
    fn label_students(&mut self, round: usize, episode_count: u64) -> Result<()> {
        let leader = self.find_leader();
        let base_count = episode_count.div_ceil(2 * self.lineages.len() as u64);
        let teacher_length = Score::from_outcomes(&self.teacher_outcomes).mean_length();
        for (index, lineage) in self.lineages.iter().enumerate().rev() {
            let Some(student) = lineage.students.last() else {
                continue;
            };
            let count = base_count + u64::from(leader == Some(index)) * episode_count / 2;
            // A student that stalls must not spend more steps than the teacher would.
            let length = Score::from_outcomes(&student.outcomes)
                .mean_length()
                .max(teacher_length);
            let count = ((count as f64 * teacher_length / length).ceil() as u64)
                .min(MAX_RACE_EPISODES[1])
                .min(self.plant.count_affordable_episodes());
            let max_label_count = self
                .task
                .max_teacher_steps
                .saturating_sub(self.teacher_step_count);
            if count == 0 || max_label_count == 0 {
                break;
            }
            let seeds = self.next_seed..self.next_seed + count;
            self.next_seed = seeds.end;
            let episodes = record_episodes(
                self.plant.simulator,
                &student.policy,
                seeds,
                &self.plant.conditions,
            )?;
            self.plant
                .count_steps(episodes.iter().map(|episode| &episode.outcome));
            self.teacher_step_count +=
                self.dataset
                    .label_episodes(&episodes, index, round, max_label_count)?;
        }
        Ok(())
    }

    /// Races the best students of each lineage, versions of them with fewer terms, and the `model`
    /// of the teacher. Returns those that no simpler one matches.
    fn select_front(&mut self, model: Option<Law>, step_budget: u64) -> Result<Vec<Candidate>> {
        const FINALISTS_PER_LINEAGE: usize = 3;
        const SPARSE_PENALTY_FACTOR: f64 = 10.0 * PENALTY_FACTOR;
        let sparse = self.fit_lineages(
            MAX_ROUND_COUNT as usize,
            SPARSE_PENALTY_FACTOR,
            |lineage, fitter, _| {
                lineage
                    .tree
                    .iter()
                    .map(|tree| fitter.refit_tree(tree))
                    .collect()
            },
        );
        let (_, mut entries) = self.create_entries(sparse);
        entries.extend(model.and_then(|law| self.create_entry(law, 0)));
        for lineage in &mut self.lineages {
            // The latest student has seen the most labels, so it takes part even after poor episodes.
            entries.extend(lineage.students.pop());
            for _ in 1..FINALISTS_PER_LINEAGE {
                let best = find_best(lineage.students.iter().enumerate().rev());
                entries.extend(best.map(|index| lineage.students.remove(index)));
            }
        }
        entries.sort_by(|a, b| a.policy.complexity().total_cmp(&b.policy.complexity()));
        entries.dedup_by(|a, b| a.policy == b.policy);
        entries
            .iter_mut()
            .enumerate()
            .for_each(|(rank, entry)| entry.size = rank);
        self.plant
            .race(&mut entries, step_budget, MAX_RACE_EPISODES[1])?;
        let mut front: Vec<&Entry> = Vec::new();
        for entry in &entries {
            let has_finite_returns = entry
                .outcomes
                .iter()
                .all(|outcome| outcome.episode_return.is_finite());
            if has_finite_returns
                && !entry.outcomes.is_empty()
                && front.last().is_none_or(|last| entry.is_ahead_of(last))
            {
                front.push(entry);
            }
        }
        Ok(front.into_iter().map(to_candidate).collect())
    }
}

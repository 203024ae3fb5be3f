//! The states that the teacher and its students visited, with the teacher's labels.

use rand::RngExt;
use rand::seq::SliceRandom;
use rayon::prelude::*;
use treeforge_policy::{Let, Policy, Result, Tree};
use treeforge_rollout::{AnyController, Episode, Score};

use super::Rng;
use crate::examples::{Decisions, Examples, Matrix};
use crate::race::has_failed;

/// A failed episode, or one far below the teacher's usual return, has up to this weight.
const MAX_FAILURE_WEIGHT: f64 = 3.0;
/// The weight of an episode that another lineage ran.
const FOREIGN_WEIGHT: f64 = 0.3;
/// The factor on the weight of an episode for each later round.
const ROUND_DECAY: f64 = 0.85;
/// Of an episode that a stateless teacher labels, at most this many steps are labelled.
const MAX_LABELS_PER_EPISODE: usize = 400;

/// The labelled steps of one episode.
struct LabelledEpisode {
    /// The lineage that ran it; `None` for the teacher.
    lineage: Option<usize>,
    round: usize,
    /// The weight of each of its rows.
    weight: f64,
    /// One row for each labelled step: the inputs, the `let` lines, and the teacher's action.
    cells: Vec<f32>,
}

pub(super) struct Dataset<'a> {
    teacher: AnyController<'a>,
    teacher_score: Score,
    /// Whether the teacher must see every step of an episode.
    needs_every_step: bool,
    /// The task's declarations, and the `let` lines that a student may read.
    features: Policy,
    episodes: Vec<LabelledEpisode>,
}

impl<'a> Dataset<'a> {
    /// Starts with the teacher's own episodes.
    pub(super) fn new(
        (teacher, teacher_score): (AnyController<'a>, Score),
        needs_every_step: bool,
        template: &Policy,
        lets: Vec<Let>,
        demonstrations: &[Episode],
    ) -> Self {
        let mut features = template.with_tree(Tree::action(0));
        features.lets = lets;
        let mut dataset = Self {
            teacher,
            teacher_score,
            needs_every_step,
            features,
            episodes: Vec::new(),
        };
        for episode in demonstrations {
            dataset.push_episode(episode, &episode.actions, 1, None, 0);
        }
        dataset
    }

    fn width(&self) -> usize {
        let interface = &self.features.interface;
        interface.inputs.len() + self.features.lets.len() + interface.controls.width()
    }

    /// The most rows that an episode weighs. A student that stalls must not fill the data with that.
    fn max_episode_weight(&self) -> usize {
        MAX_LABELS_PER_EPISODE
            .min(self.teacher_score.mean_length().ceil() as usize)
            .max(1)
    }

    /// Adds as many of the `episodes` of a student as `max_label_count` labels cover. Returns the
    /// number of labels.
    pub(super) fn label_episodes(
        &mut self,
        episodes: &[Episode],
        lineage: usize,
        round: usize,
        max_label_count: u64,
    ) -> Result<u64> {
        let mut label_count = 0;
        let mut requests = Vec::new();
        for episode in episodes {
            let step_count = episode.rewards.len();
            let stride = if self.needs_every_step {
                1
            } else {
                step_count.div_ceil(self.max_episode_weight())
            };
            let count = (step_count.div_ceil(stride) as u64).min(max_label_count - label_count);
            label_count += count;
            requests.extend((count > 0).then_some((episode, stride, count as usize)));
        }
        let width = self.features.interface.controls.width();
        let labels: Vec<Vec<f32>> = (requests.par_iter())
            .map(|&(episode, stride, count)| {
                let steps = (0..).step_by(stride).take(count);
                request_labels(self.teacher, episode, steps, width)
            })
            .collect::<Result<_>>()?;
        for ((episode, stride, _), labels) in requests.into_iter().zip(labels) {
            self.push_episode(episode, &labels, stride, Some(lineage), round);
        }
        Ok(label_count)
    }

    /// `labels` has a row for every `stride` steps from the first, and may end early.
    fn push_episode(
        &mut self,
        episode: &Episode,
        labels: &[f32],
        stride: usize,
        lineage: Option<usize>,
        round: usize,
    ) {
        let width = self.features.interface.controls.width();
        let controller = self.features.controller();
        let (mut state, mut cells) = (controller.reset(), Vec::new());
        let mut labels = labels.chunks_exact(width);
        for (step, (inputs, action)) in episode
            .input_rows()
            .zip(episode.actions.chunks_exact(width))
            .enumerate()
        {
            controller.replay(&mut state, inputs, action);
            let values = state.get_tree_inputs(inputs);
            if step % stride == 0
                && let Some(label) = labels.next()
                && values.iter().all(|value| value.is_finite())
            {
                cells.extend(values.iter().chain(label));
            }
        }
        let Score { mean, sd, .. } = self.teacher_score;
        let shortfall = (mean - episode.outcome.episode_return)
            / sd.max(0.01 * mean.abs()).max(f64::MIN_POSITIVE);
        let failure_weight = if has_failed(&episode.outcome) {
            MAX_FAILURE_WEIGHT
        } else {
            shortfall.clamp(1.0, MAX_FAILURE_WEIGHT)
        };
        let row_count = cells.len() / self.width();
        if row_count > 0 {
            self.episodes.push(LabelledEpisode {
                lineage,
                round,
                weight: (if lineage.is_some() {
                    failure_weight
                } else {
                    1.0
                }) * (self.max_episode_weight() as f64 / row_count as f64).min(1.0),
                cells,
            });
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.episodes.is_empty()
    }

    /// Up to `max_row_count` shuffled rows with the first `column_count` values. They are drawn by
    /// weight, which is higher for recent episodes and for those of `lineage` itself.
    pub(super) fn sample_examples(
        &self,
        lineage: usize,
        round: usize,
        column_count: usize,
        max_row_count: usize,
        rng: &mut Rng,
    ) -> Examples {
        let width = self.width();
        let compute_weight = |episode: &LabelledEpisode| {
            let ownership = if episode.lineage.is_none_or(|own| own == lineage) {
                1.0
            } else {
                FOREIGN_WEIGHT
            };
            episode.weight * ownership * libm::pow(ROUND_DECAY, (round - episode.round) as f64)
        };
        let count_rows = |episode: &LabelledEpisode| episode.cells.len() / width;
        let row_count = max_row_count.min(2 * self.episodes.iter().map(count_rows).sum::<usize>());
        let total: f64 = (self.episodes.iter())
            .map(|episode| compute_weight(episode) * count_rows(episode) as f64)
            .sum();
        // Systematic resampling: each row is drawn its expected number of times, rounded either way.
        let (mut position, mut rows) = (rng.random::<f64>(), Vec::new());
        for episode in &self.episodes {
            let increment = compute_weight(episode) * row_count as f64 / total;
            for row in episode.cells.chunks_exact(width) {
                position += increment;
                rows.resize(position as usize, row);
            }
        }
        rows.shuffle(rng);
        self.build_examples(&rows, column_count)
    }

    /// The rows of the first episodes in time order, up to about `max_row_count`, and the number of
    /// rows of each episode.
    pub(super) fn collect_sequences(&self, max_row_count: usize) -> (Examples, Vec<usize>) {
        let (mut rows, mut lengths) = (Vec::new(), Vec::new());
        for episode in &self.episodes {
            if rows.len() < max_row_count {
                rows.extend(episode.cells.chunks_exact(self.width()));
                lengths.push(episode.cells.len() / self.width());
            }
        }
        (
            self.build_examples(&rows, self.features.interface.inputs.len()),
            lengths,
        )
    }

    fn build_examples(&self, rows: &[&[f32]], column_count: usize) -> Examples {
        let controls = &self.features.interface.controls;
        let build_matrix = |columns: std::ops::Range<usize>| {
            let get_column =
                |column: usize| Vec::from_iter(rows.iter().map(|row| f64::from(row[column])));
            Matrix::from_all_rows(&Vec::from_iter(columns.map(get_column)))
        };
        let first_label = self.width() - controls.width();
        Examples {
            inputs: build_matrix(0..column_count),
            decisions: match controls.outputs() {
                [] => Decisions::Actions(
                    rows.iter().map(|row| row[first_label] as u32).collect(),
                    controls.names().len(),
                ),
                outputs => {
                    Decisions::Outputs(build_matrix(first_label..self.width()), outputs.to_vec())
                }
            },
        }
    }
}

/// What `teacher` does after a reset when it is shown these `steps` of `episode`: a row of `width`
/// for each. The teacher cannot affect the plant, so this equals asking it during the episode.
pub(super) fn request_labels(
    teacher: AnyController<'_>,
    episode: &Episode,
    steps: impl Iterator<Item = usize>,
    width: usize,
) -> Result<Vec<f32>> {
    let input_count = episode.inputs.len() / episode.rewards.len();
    let mut controller = teacher.start_episode(episode.seed)?;
    let (mut labels, mut label) = (Vec::new(), vec![0.0; width]);
    for step in steps {
        controller.write_action(
            &episode.inputs[step * input_count..][..input_count],
            &mut label,
        )?;
        controller.set_outputs(&episode.actions[step * width..][..width]);
        labels.extend_from_slice(&label);
    }
    Ok(labels)
}

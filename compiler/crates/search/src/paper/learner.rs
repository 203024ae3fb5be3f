//! Q-learning in the leaves of one tree.

use rand::{Rng, RngExt, SeedableRng};
use rand_xoshiro::{SplitMix64, Xoshiro256PlusPlus};
use serde::{Deserialize, Serialize};
use treeforge_policy::Tree;
use treeforge_rollout::{Outcome, Score};

use super::genotype::decode;
use super::router::Router;
use super::settings::Parameters;

/// An individual in training. Each leaf is one state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Learner {
    /// From inputs to the index of their leaf.
    router: Router,
    /// One row per leaf, one column per action.
    q_table: Vec<ActionValue>,
    /// One per leaf.
    epsilons: Vec<f64>,
    /// The index in `q_table` of the last action, whose reward is pending.
    previous: Option<usize>,
    rng_state: u64,
    /// Each episode's return and length.
    returns: Vec<(f64, u32)>,
    /// The mean return that the next period must match.
    previous_period_mean: f64,
    is_trained: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct ActionValue {
    value: f64,
    /// Counted only if `alpha_decay` is positive.
    visit_count: f64,
}

impl Learner {
    /// An untrained learner, if `codons` decode to a valid tree.
    pub fn new(codons: &[u32], parameters: &Parameters) -> Option<Self> {
        let numbered = decode(codons, parameters, &|leaf| leaf)?;
        let leaf_count = numbered.leaves().count();
        // Every codon counts, so that mutating an unused one draws new leaves for the same conditions.
        let sum: u64 = codons.iter().copied().map(u64::from).sum();
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(parameters.seed.wrapping_add(sum));
        let [low, high] = parameters.initial_q;
        let q_table = (0..leaf_count * parameters.action_count).map(|_| ActionValue {
            value: low + (high - low) * rng.random::<f64>(),
            visit_count: 0.0,
        });
        Some(Self {
            q_table: q_table.collect(),
            epsilons: vec![parameters.epsilon; leaf_count],
            router: Router::new(&numbered, parameters.input_count),
            previous: None,
            rng_state: SplitMix64::seed_from_u64(parameters.seed).next_u64(),
            returns: Vec::new(),
            previous_period_mean: f64::NEG_INFINITY,
            is_trained: false,
        })
    }

    /// Updates the previous action's value with `reward`, and chooses the action for `inputs`.
    pub fn observe(&mut self, inputs: &[f32], reward: f64, parameters: &Parameters) -> usize {
        self.update_and_choose(
            self.find_leaf(inputs),
            parameters.action_count,
            reward,
            parameters,
        )
    }

    /// The first half of [`observe`](Self::observe).
    #[inline(always)]
    pub fn find_leaf(&self, inputs: &[f32]) -> usize {
        self.router.find_leaf(inputs)
    }

    /// The second half of [`observe`](Self::observe). `count` must equal `parameters.action_count`.
    #[inline(always)]
    pub fn update_and_choose(
        &mut self,
        leaf: usize,
        count: usize,
        reward: f64,
        parameters: &Parameters,
    ) -> usize {
        let (q_table, first) = (&mut self.q_table[..], leaf * count);
        let has_alpha_decay = parameters.alpha_decay > 0.0;
        if let Some(previous) = self.previous {
            let target = reward + parameters.gamma * find_max_value(&q_table[first..][..count]);
            let ActionValue { value, visit_count } = &mut q_table[previous];
            let mut learning_rate = parameters.alpha;
            if has_alpha_decay {
                learning_rate /= 1.0 + parameters.alpha_decay * *visit_count;
            }
            *value += learning_rate * (target - *value);
        }

        // Arithmetic on subnormal numbers is slow, and no draw can tell them from this floor.
        let epsilon = (self.epsilons[leaf] * parameters.epsilon_decay).max(1e-30);
        self.epsilons[leaf] = epsilon;
        let bits = draw_bits(&mut self.rng_state);
        let draw_index =
            |option_count: usize| (((bits >> 32) * option_count as u64) >> 32) as usize;
        let action = if f64::from(bits as u32) + 0.5 < epsilon * 2_f64.powi(32) {
            draw_index(count)
        } else {
            select_greedy_action(&q_table[first..][..count], draw_index)
        };
        if has_alpha_decay {
            q_table[first + action].visit_count += 1.0;
        }
        self.previous = Some(first + action);
        action
    }

    /// Learns from an episode's last step. As in the authors' program, the last inputs are treated
    /// like any others, and the action chosen for them is dropped.
    pub fn end_episode(
        &mut self,
        inputs: &[f32],
        reward: f64,
        outcome: &Outcome,
        parameters: &Parameters,
    ) {
        self.observe(inputs, reward, parameters);
        self.previous = None;
        self.returns
            .push((outcome.episode_return, outcome.step_count));
        let (episode_count, period) = (self.returns.len(), parameters.stopping_period);
        self.is_trained = episode_count == parameters.episodes;
        if period > 0 && episode_count > period && (episode_count - 1) % period == 0 {
            let recent = self
                .score_last_episodes(if episode_count == period + 1 {
                    episode_count
                } else {
                    period
                })
                .mean;
            self.is_trained |= recent < self.previous_period_mean;
            self.previous_period_mean = recent;
        }
    }

    pub fn episode_count(&self) -> usize {
        self.returns.len()
    }

    pub fn is_trained(&self) -> bool {
        self.is_trained
    }

    /// The score whose mean is the fitness.
    pub fn score(&self, parameters: &Parameters) -> Score {
        match parameters.stopping_period {
            0 => self.score_last_episodes(self.returns.len()),
            period => self.score_last_episodes(period),
        }
    }

    fn score_last_episodes(&self, episodes: usize) -> Score {
        let last = self.returns.iter().rev().take(episodes);
        let steps = last.clone().map(|&(_, steps)| u64::from(steps)).sum();
        Score::from_returns(last.map(|&(episode_return, _)| episode_return), steps)
    }

    /// The tree of the learner's `codons`, with the first of the best actions in each leaf.
    pub fn build_greedy_tree(&self, codons: &[u32], parameters: &Parameters) -> Option<Tree> {
        let count = parameters.action_count;
        decode(codons, parameters, &|leaf| {
            select_greedy_action(&self.q_table[leaf * count..][..count], |_| 0)
        })
    }
}

#[inline(always)]
fn find_max_value(q_table: &[ActionValue]) -> f64 {
    let larger = |best: f64, entry: &ActionValue| {
        if entry.value > best {
            entry.value
        } else {
            best
        }
    };
    q_table.iter().fold(f64::NEG_INFINITY, larger)
}

/// The action of the highest value; `draw_index` breaks ties.
#[inline(always)]
fn select_greedy_action(q_table: &[ActionValue], draw_index: impl Fn(usize) -> usize) -> usize {
    let best = find_max_value(q_table);
    let (mut tie_count, mut sum_of_indices) = (0, 0);
    for (index, entry) in q_table.iter().enumerate() {
        // `>=` equals `==` here, and compiles to fewer instructions.
        let is_best = usize::from(entry.value >= best);
        tie_count += is_best;
        sum_of_indices += is_best * index;
    }
    if tie_count == 1 {
        return sum_of_indices;
    }
    let mut tied = (0..q_table.len()).filter(|&index| q_table[index].value == best);
    tied.nth(draw_index(tie_count)).unwrap_or(0)
}

/// Wang Yi's wyrand, whose state is one word that a checkpoint can hold.
#[inline(always)]
fn draw_bits(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0xa076_1d64_78bd_642f);
    let product = u128::from(*state) * u128::from(*state ^ 0xe703_7ed1_a0b4_28db);
    (product >> 64) as u64 ^ product as u64
}

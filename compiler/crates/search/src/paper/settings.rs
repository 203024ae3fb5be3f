//! The method's parameters: the user's, over the paper's tables, over what suits any plant.

use serde::{Deserialize, Serialize};
use treeforge_policy::{Error, Input, Range, Result};
use treeforge_rollout::{InputStatistics, collect_input_statistics};

use super::tables;
use crate::{Grammar, Task};

/// Declares each parameter once, with its value on a plant that has no table.
macro_rules! parameters {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $general:expr,)*) => {
        /// The `[paper]` table of `--config`. A parameter that is left out takes its value from
        /// the paper's table for the plant, if there is one.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Settings {
            $($(#[$doc])* pub $name: Option<$type>,)*
        }

        /// [`Settings`] with every value resolved.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub(super) struct Parameters {
            pub grammar: Grammar,
            pub max_splits: usize,
            pub seed: u64,
            pub input_count: usize,
            pub action_count: usize,
            $(pub $name: $type,)*
        }

        impl Parameters {
            fn merge_settings(task: &Task<'_>, grammar: Grammar, user: Settings, table: Settings) -> Self {
                let interface = &task.simulator.description().interface;
                Self {
                    grammar,
                    max_splits: task.max_splits.unwrap_or(usize::MAX),
                    seed: task.seed,
                    input_count: interface.inputs.len(),
                    action_count: interface.controls.names().len(),
                    $($name: user.$name.or(table.$name).unwrap_or($general),)*
                }
            }
        }
    };
}

parameters! {
    /// The individuals in a generation.
    population: usize = 200,
    /// The generations after the first, which is random.
    generations: usize = 100,
    /// The codons in a genotype.
    genotype_length: usize = 1024,
    /// The largest codon of the first generation.
    max_initial_codon: u32 = 40_000,
    /// The largest codon that a mutation draws.
    max_mutated_codon: u32 = 40_000,
    /// The individuals drawn for each selection.
    tournament_size: usize = 2,
    /// The probability that a pair of children swaps tails.
    crossover_probability: f64 = 0.1,
    /// The probability that a child is mutated.
    mutation_probability: f64 = 1.0,
    /// The probability that a mutation redraws a codon.
    codon_probability: f64 = 0.05,
    /// The fitness of a genotype that decodes to no valid tree. With no table, it is below every other.
    invalid_fitness: f64 = f64::NEG_INFINITY,
    /// The thresholds of orthogonal conditions, one grid per input. A lone threshold is always
    /// compared with `>`.
    thresholds: Vec<Grid> = Vec::new(),
    /// The weights and the bias of oblique conditions.
    weights: Grid = Grid { first: -1.0, step: 0.001, count: 2001 },
    /// Whether an oblique condition compares with an evolved bias, rather than with 0.
    bias: bool = true,
    /// How an oblique condition normalises the inputs, one scale per input.
    scales: Vec<Scale> = Vec::new(),
    /// The maximum number of training episodes of an individual.
    episodes: usize = 10,
    /// The episodes between checks for early stopping, which are also those that fitness averages;
    /// 0 runs and averages all.
    stopping_period: usize = 0,
    /// The ends of the range from which Q-values start.
    initial_q: [f64; 2] = [-1.0, 1.0],
    /// The learning rate is `alpha / (1 + alpha_decay * k)` after k selections of an action in a leaf.
    alpha: f64 = 0.001,
    /// See `alpha`.
    alpha_decay: f64 = 0.0,
    /// The discount.
    gamma: f64 = 0.05,
    /// A leaf's initial probability of a random action, before the decay.
    epsilon: f64 = 0.05,
    /// The factor on a leaf's epsilon at each visit.
    epsilon_decay: f64 = 1.0,
    /// The episodes that decide which of the best tree's branches are unvisited; 0 keeps them all.
    pruning_episodes: u32 = 100,
}

/// Evenly spaced constants.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grid {
    /// The first constant.
    pub first: f64,
    /// The distance between neighbours.
    pub step: f64,
    /// The number of constants.
    pub count: u32,
}

impl Grid {
    /// The constant that `codon` picks.
    pub(super) fn pick(self, codon: u32) -> f64 {
        let value = self.first + f64::from(codon % self.count) * self.step;
        // Decimal steps are not exact, and would leave 2e-16 where the grid has 0.
        if value.abs() < self.step * 1e-9 {
            0.0
        } else {
            value
        }
    }

    /// 20 to 100 round numbers from `low` to `high`.
    fn from_range(low: f64, high: f64) -> Self {
        let power = libm::exp10(libm::log10((high - low) / 20.0).floor());
        let step = if high - low < 100.0 * power {
            power
        } else {
            5.0 * power
        };
        Self {
            first: (low / step).ceil() * step,
            step,
            count: ((high - low) / step) as u32,
        }
    }

    fn is_valid(self) -> bool {
        let max_magnitude = self.first.abs() + self.step * f64::from(self.count);
        self.count > 0 && self.step >= 0.0 && (max_magnitude as f32).is_finite()
    }
}

/// An oblique condition weighs `(input - origin) / unit`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    /// The value that counts as 0.
    pub origin: f64,
    /// The distance that counts as 1.
    pub unit: f64,
}

/// The maximum number of codons in a generation: 128 MiB.
const MAX_CODONS: usize = 1 << 25;

impl Parameters {
    pub(super) fn new(task: &Task<'_>, user: &Settings) -> Result<Self> {
        let description = task.simulator.description();
        let (grammar, mut table) = tables::find_table(&description.name, task.grammar)?;
        // Longer episodes may return less than the table's figure, which would favour non-trees.
        if task.conditions.max_steps > description.max_steps {
            table.invalid_fitness = None;
        }
        if grammar == Grammar::Oblique {
            let splits = 12;
            let length = splits * (description.interface.inputs.len() + 5);
            table.genotype_length.get_or_insert(length);
        }
        let mut parameters = Self::merge_settings(task, grammar, user.clone(), table);
        parameters.fit_constants(task)?;
        parameters.validate(user)?;
        Ok(parameters)
    }

    /// Derives the grids or scales that no setting gives from the observed input ranges.
    fn fit_constants(&mut self, task: &Task<'_>) -> Result<()> {
        let spans = || -> Result<_> {
            let inputs = &task.simulator.description().interface.inputs;
            Ok(inputs
                .iter()
                .zip(collect_input_statistics(task.simulator)?)
                .map(compute_span))
        };
        if self.grammar == Grammar::Orthogonal && self.thresholds.is_empty() {
            self.thresholds = spans()?
                .map(|(low, high)| Grid::from_range(low, high))
                .collect();
        } else if self.grammar == Grammar::Oblique && self.scales.is_empty() {
            let scale = |(low, high): (f64, f64)| Scale {
                origin: low.midpoint(high),
                unit: (high - low) / 2.0,
            };
            self.scales = spans()?.map(scale).collect();
        }
        Ok(())
    }

    fn validate(&self, user: &Settings) -> Result<()> {
        let require = |holds: bool, name: &str, requirement: &str| match holds {
            true => Ok(()),
            false => Err(Error::Invalid(format!("`paper.{name}` must {requirement}"))),
        };
        let min_length = self.count_codons_per_condition() + 4;
        for (name, value, min, max) in [
            ("population", self.population, 1, 100_000),
            ("generations", self.generations, 0, 1_000_000),
            ("genotype_length", self.genotype_length, min_length, 50_000),
            ("tournament_size", self.tournament_size, 1, 1000),
            ("episodes", self.episodes, 1, 1_000_000),
            ("stopping_period", self.stopping_period, 0, 1_000_000),
            (
                "pruning_episodes",
                self.pruning_episodes as usize,
                0,
                1_000_000,
            ),
        ] {
            let requirement = format!("be from {min} to {max}, not {value}");
            require((min..=max).contains(&value), name, &requirement)?;
        }
        for (name, value) in [
            ("crossover_probability", self.crossover_probability),
            ("mutation_probability", self.mutation_probability),
            ("codon_probability", self.codon_probability),
            ("alpha", self.alpha),
            ("alpha_decay", self.alpha_decay),
            ("gamma", self.gamma),
            ("epsilon", self.epsilon),
            ("epsilon_decay", self.epsilon_decay),
        ] {
            let requirement = format!("be from 0 to 1, not {value}");
            require((0.0..=1.0).contains(&value), name, &requirement)?;
        }
        let is_within_limit = self.population * self.genotype_length <= MAX_CODONS;
        let requirement = format!("be at most {MAX_CODONS} divided by `genotype_length`");
        require(is_within_limit, "population", &requirement)?;
        // A run's record is JSON, which has no infinity.
        let is_number = user.invalid_fitness.is_none_or(f64::is_finite);
        require(is_number, "invalid_fitness", "be finite")?;
        let [low, high] = self.initial_q;
        let is_range = low <= high && (high - low).is_finite();
        require(is_range, "initial_q", "be finite, with the smaller first")?;

        let grid = "have finite constants, a `step` of at least 0 and a `count` of at least 1";
        require(
            self.thresholds.iter().all(|grid| grid.is_valid()),
            "thresholds",
            grid,
        )?;
        require(self.weights.is_valid(), "weights", grid)?;
        let is_scale = |scale: &Scale| scale.origin.is_finite() && scale.unit.is_normal();
        require(
            self.scales.iter().all(is_scale),
            "scales",
            "be finite, with no `unit` of 0",
        )?;
        let (name, entries) = match self.grammar {
            Grammar::Orthogonal => ("thresholds", self.thresholds.len()),
            _ => ("scales", self.scales.len()),
        };
        let each = format!("have one entry for each of the {} inputs", self.input_count);
        require(entries == self.input_count, name, &each)
    }
}

/// Twice the span that random actions reach, since a good policy goes further, but no more than
/// the declared range.
fn compute_span((input, statistics): (&Input, InputStatistics)) -> (f64, f64) {
    let (low, high) = (f64::from(statistics.min), f64::from(statistics.max));
    let margin = if low < high {
        (high - low) / 2.0
    } else {
        1.0 + high.abs()
    };
    let wide = (low - margin, high + margin);
    let within = |range: Range| (wide.0.max(range.low.into()), wide.1.min(range.high.into()));
    input
        .range
        .map(within)
        .filter(|(low, high)| low < high)
        .unwrap_or(wide)
}

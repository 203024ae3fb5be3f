//! Selection, crossover and mutation.

use rand::{Rng, RngExt, SeedableRng};
use rand_xoshiro::{SplitMix64, Xoshiro256PlusPlus};
use serde::{Deserialize, Serialize};

use super::settings::Parameters;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Individual {
    pub codons: Vec<u32>,
    /// `None` until it has been evaluated, which orders it below every other.
    pub fitness: Option<f64>,
}

/// The individuals to evaluate in `generation`: random ones at first, then `parents`' children.
pub(super) fn breed(
    parents: &[Individual],
    generation: usize,
    parameters: &Parameters,
) -> Vec<Individual> {
    let run = SplitMix64::seed_from_u64(!parameters.seed).next_u64();
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(run ^ generation as u64);
    let indices = 0..parameters.population;
    if parents.is_empty() {
        return indices
            .map(|_| create_random_individual(parameters, rng))
            .collect();
    }
    let mut children: Vec<_> = indices
        .map(|_| select(parents, parameters.tournament_size, rng).clone())
        .collect();
    for [a, b] in children.as_chunks_mut().0 {
        if rng.random_bool(parameters.crossover_probability) {
            let crossover_index = rng.random_range(1..parameters.genotype_length);
            a.codons[crossover_index..].swap_with_slice(&mut b.codons[crossover_index..]);
            (a.fitness, b.fitness) = (None, None);
        }
    }
    for child in &mut children {
        if rng.random_bool(parameters.mutation_probability) {
            mutate(child, parameters, rng);
        }
    }
    children
}

fn create_random_individual(parameters: &Parameters, rng: &mut impl Rng) -> Individual {
    let codons =
        (0..parameters.genotype_length).map(|_| rng.random_range(0..=parameters.max_initial_codon));
    Individual {
        codons: codons.collect(),
        fitness: None,
    }
}

fn select<'a>(parents: &'a [Individual], draw_count: usize, rng: &mut impl Rng) -> &'a Individual {
    let mut draw = || &parents[rng.random_range(0..parents.len())];
    (1..draw_count).fold(draw(), |winner, _| {
        let candidate = draw();
        if candidate.fitness > winner.fitness {
            candidate
        } else {
            winner
        }
    })
}

fn mutate(child: &mut Individual, parameters: &Parameters, rng: &mut impl Rng) {
    // Drawing the gaps between mutations is cheaper than a draw for every codon.
    let log_keep_probability = libm::log1p(-parameters.codon_probability);
    let mut codons = child.codons.iter_mut();
    while parameters.codon_probability > 0.0
        && let gap = libm::log(1.0 - rng.random::<f64>()) / log_keep_probability
        && let Some(codon) = codons.nth(gap as usize)
    {
        *codon = rng.random_range(0..=parameters.max_mutated_codon);
    }
    child.fitness = None;
}

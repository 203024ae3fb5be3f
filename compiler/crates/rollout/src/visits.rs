//! Counts the nodes that a policy visits on a plant.

use std::ops::Range;

use treeforge_policy::simplify::Visits;
use treeforge_policy::{Controller, Result, State};

use crate::{Agent, Conditions, Outcome, Simulator, run_agent};

/// The first of the seeds that are reserved for pruning, apart from those of searches and scores.
pub const FIRST_PRUNING_SEED: u64 = 1 << 28;

/// Runs `controller` once on each seed, and adds the decision of each step to `visits`.
pub fn count_visits(
    visits: &mut Visits<'_>,
    simulator: &dyn Simulator,
    controller: Controller<'_>,
    seeds: Range<u64>,
    conditions: &Conditions,
) -> Result<()> {
    let mut counter = VisitCounter {
        visits,
        controller,
        seeds,
    };
    run_agent(simulator, &mut counter, conditions)
}

struct VisitCounter<'a, 't> {
    visits: &'a mut Visits<'t>,
    controller: Controller<'a>,
    seeds: Range<u64>,
}

impl Agent for VisitCounter<'_, '_> {
    type EpisodeState = State;

    fn start_episode(&mut self) -> Option<(u64, State)> {
        Some((self.seeds.next()?, self.controller.reset()))
    }

    fn act(&mut self, state: &mut State, inputs: &[f32], _: f64, action: &mut [f32]) {
        self.controller.write_action(state, inputs, action);
        self.visits.visit(state.get_tree_inputs(inputs));
    }

    fn finish_episode(&mut self, _: State, _: &[f32], _: f64, _: Outcome) {}
}

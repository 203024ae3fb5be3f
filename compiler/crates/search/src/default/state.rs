//! The order of the search's phases.

use serde::{Deserialize, Serialize};
use treeforge_policy::Law;
use treeforge_rollout::Candidate;

use super::Context;
use super::archive::Archive;
use super::evaluator::{Result, Stop, allow_exhaustion, draw_fresh_seed};
use super::exploration::Exploration;
use super::fine_tuning::FineTuning;
use super::opening::run_opening;
use super::probes::update_probes;
use super::pruning::Pruning;
use super::rng::Rng;
use super::saturation::Saturation;
use super::selection::{race_roundings, reserve_final_steps, select_winner};
use super::stress::{FINAL_TEST_COUNT, FINAL_TEST_SIZE, StressTests};

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Phase {
    Open,
    Explore(Exploration),
    /// Tunes the best trees at length, with every term that the grammar allows.
    Refine(FineTuning),
    Prune(Pruning),
    /// Tunes what pruning has left.
    Retune(FineTuning),
    Select,
    Finished,
}

impl Phase {
    /// The law that a long tuning has reached.
    fn get_tuned_law(&self, context: &Context<'_>) -> Option<Law> {
        match self {
            Self::Refine(tuning) | Self::Retune(tuning) => tuning.get_law(context),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchState {
    phase: Phase,
    archive: Archive,
    saturation: Saturation,
    stress_tests: StressTests,
    /// The winner of the last comparison on new seeds.
    leader: Option<Law>,
    /// Trees with their scores on the validation seeds, led by the one to return now.
    pub standings: Vec<Candidate>,
}

impl SearchState {
    pub fn new(first_validation_seed: u64) -> Self {
        Self {
            phase: Phase::Open,
            archive: Archive::new(first_validation_seed),
            saturation: Saturation::default(),
            stress_tests: StressTests::default(),
            leader: None,
            standings: Vec::new(),
        }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Finished)
    }

    pub fn advance(
        &mut self,
        context: &mut Context<'_>,
        rng: &mut Rng,
    ) -> treeforge_policy::Result<()> {
        if matches!(self.phase, Phase::Select) {
            self.phase = Phase::Finished;
            reserve_final_steps(&self.archive, context);
            allow_exhaustion(self.finish_leader(context, rng))?;
            let winner = self
                .get_leader()
                .unwrap_or_else(|| context.create_blank_law());
            return select_winner(winner, &mut self.standings, &self.archive, context, rng);
        }
        let is_exhausted = allow_exhaustion(self.advance_phase(context, rng))?.is_none();
        if is_exhausted || context.evaluator.count_affordable_episodes() == 0 {
            self.phase = Phase::Select;
        }
        // Scores under a raised step limit would not compare with the earlier ones.
        if !context.has_raised_step_limit() {
            self.standings = self.archive.list_candidates();
        }
        Ok(())
    }

    fn get_leader(&self) -> Option<Law> {
        let best = self.archive.members.first().map(|member| &member.entry.law);
        self.leader.as_ref().or(best).cloned()
    }

    fn advance_phase(&mut self, context: &mut Context<'_>, rng: &mut Rng) -> Result<()> {
        if self.stress_tests.is_due(context) {
            self.run_stress_test(context, rng)?;
        }
        let get_tuned_law = |context: &Context<'_>| self.phase.get_tuned_law(context);
        update_probes(get_tuned_law, &mut self.archive, context, rng)?;
        let [explore, refine, prune, retune] = context.count_remaining_steps();
        let is_solved = self.saturation.is_solved(&self.archive, context);
        match &mut self.phase {
            Phase::Open => {
                self.phase = Phase::Explore(run_opening(&mut self.archive, context, rng)?)
            }
            Phase::Explore(_) if is_solved => self.start_pruning(context, rng)?,
            Phase::Explore(exploration) if explore > 0.0 => {
                if self.saturation.update(&mut self.archive, context, rng)? {
                    *exploration = Exploration::default();
                } else {
                    exploration.advance(&mut self.archive, context, rng)?;
                }
            }
            Phase::Explore(exploration) => {
                exploration.submit(&mut self.archive, context)?;
                self.run_stress_test(context, rng)?;
                let starts = self.archive.list_most_promising(context);
                self.phase = Phase::Refine(FineTuning::new(
                    starts,
                    true,
                    refine,
                    &self.archive,
                    context,
                    rng,
                )?);
            }
            Phase::Refine(tuning) if refine > 0.0 && !tuning.is_finished() => {
                tuning.advance(context)?
            }
            Phase::Refine(tuning) => {
                self.leader = tuning.finish(None, &mut self.archive, context, rng)?;
                self.start_pruning(context, rng)?;
            }
            Phase::Prune(pruning) => {
                if prune <= 0.0 || !pruning.advance(&self.archive, context, rng)? {
                    let starts = pruning.list_results(context);
                    self.phase = Phase::Retune(FineTuning::new(
                        starts,
                        false,
                        retune,
                        &self.archive,
                        context,
                        rng,
                    )?);
                }
            }
            Phase::Retune(tuning) if retune > 0.0 && !tuning.is_finished() && !is_solved => {
                tuning.advance(context)?
            }
            Phase::Retune(tuning) => {
                self.leader =
                    tuning.finish(self.leader.clone(), &mut self.archive, context, rng)?;
                self.phase = Phase::Select;
                self.run_stress_test(context, rng)?;
            }
            Phase::Select | Phase::Finished => {}
        }
        Ok(())
    }

    /// Tests the law that is most likely to win, if there are constraints.
    fn run_stress_test(&mut self, context: &mut Context<'_>, rng: &mut Rng) -> Result<()> {
        if !context.has_constraints() {
            return Ok(());
        }
        if let Phase::Explore(exploration) = &mut self.phase {
            exploration.clear_scores();
        }
        match (self.phase.get_tuned_law(context)).or_else(|| self.get_leader()) {
            Some(law) => self
                .stress_tests
                .run(law, 1, &mut self.archive, context, rng),
            None => Ok(()),
        }
    }

    /// Rounds the leader. Under constraints, an earlier law that was safer may then take its place.
    fn finish_leader(&mut self, context: &mut Context<'_>, rng: &mut Rng) -> Result<()> {
        if let Some(leader) = self.get_leader() {
            let rounded = allow_exhaustion(race_roundings(&leader, &self.archive, context, rng));
            self.leader = rounded.map_err(Stop::Failed)?.or(Some(leader));
        }
        // A longer test may show a violation, and the law that then takes over gets one too.
        for _ in 0..FINAL_TEST_COUNT * usize::from(context.has_constraints()) {
            let Some(tested) = self.get_leader() else {
                break;
            };
            let test = self.stress_tests.run(
                tested.clone(),
                FINAL_TEST_SIZE,
                &mut self.archive,
                context,
                rng,
            );
            allow_exhaustion(test).map_err(Stop::Failed)?;
            let safest = self.stress_tests.select_best(&self.archive, context, rng)?;
            self.leader = safest.or(self.leader.take());
            if self.leader == Some(tested) {
                break;
            }
        }
        Ok(())
    }

    fn start_pruning(&mut self, context: &Context<'_>, rng: &mut Rng) -> Result<()> {
        self.phase = Phase::Select;
        if let Some(leader) = self.get_leader() {
            let sample = context.collect_sample(&leader, draw_fresh_seed(rng))?;
            self.phase = Phase::Prune(Pruning::new(leader, sample));
        }
        Ok(())
    }
}

//! The margins of constraints during episodes.

use treeforge_envs::Real;
use treeforge_equations::{Constraint, Operand};
use treeforge_policy::{Error, Interface, Result};

use super::lanes::{MAX_LANES, Row};
use super::scheduler::iterate_bits;
use super::{Conditions, Outcome, PlantDescription, Pool, Readings};

impl Conditions {
    /// The same, with a constraint for each of the `texts` that is not yet among them.
    ///
    /// A constraint uses the names of the `plant`, or else those of a controller's `interface`.
    /// Where a signal has the name of an input or a control, it reads the signal.
    pub fn with_constraints(
        mut self,
        plant: &PlantDescription,
        interface: &Interface,
        texts: &[impl AsRef<str>],
    ) -> Result<Self> {
        let signals: Vec<&str> = plant.signals.iter().map(String::as_str).collect();
        for text in texts {
            let parse = |interface: &Interface| {
                let (inputs, controls) = (interface.input_names(), interface.controls.names());
                Constraint::parse(text.as_ref(), &inputs, &controls, &signals)
            };
            let constraint =
                parse(&plant.interface).or_else(|error| parse(interface).or(Err(error)))?;
            if constraint.operands().next().is_none() {
                return Err(Error::Invalid(format!(
                    "the constraint `{constraint}` reads no input, control or signal"
                )));
            }
            if !(self.constraints.iter()).any(|known| known.text() == constraint.text()) {
                self.constraints.push(constraint);
            }
        }
        Ok(self)
    }
}

/// Evaluates the constraints after a step, for one episode or for lanes.
pub(super) struct MarginEvaluator<'a> {
    constraints: &'a [Constraint],
    has_actions: bool,
    action_width: usize,
    readings: Readings,
    /// For each signal of the plant, its index in `readings` if it is read. Empty if none is.
    signal_columns: Vec<usize>,
}

impl<'a> MarginEvaluator<'a> {
    /// Rejects a constraint that was parsed for a plant with more names.
    pub fn new(plant: &PlantDescription, conditions: &'a Conditions) -> Result<Self> {
        let interface = &plant.interface;
        let (mut readings, mut signal_columns) = (Readings::default(), Vec::new());
        for constraint in &conditions.constraints {
            for operand in constraint.operands() {
                match operand {
                    Operand::Input(index) if index < interface.inputs.len() => {
                        readings.includes_inputs = true;
                    }
                    Operand::Control(index) if index < interface.controls.names().len() => {}
                    Operand::Signal(index) if index < plant.signals.len() => {
                        if !readings.signal_indices.contains(&index) {
                            signal_columns.resize(plant.signals.len(), 0);
                            signal_columns[index] = readings.signal_indices.len();
                            readings.signal_indices.push(index);
                        }
                    }
                    _ => {
                        return Err(Error::Invalid(format!(
                            "the constraint `{constraint}` belongs to another plant than {}",
                            plant.name
                        )));
                    }
                }
            }
        }
        Ok(Self {
            constraints: &conditions.constraints,
            has_actions: interface.controls.outputs().is_empty(),
            action_width: interface.controls.width(),
            readings,
            signal_columns,
        })
    }

    /// What the constraints read.
    pub fn readings(&self) -> &Readings {
        &self.readings
    }

    /// The margin of `constraint` after a step, which took `action` and led to `inputs`.
    /// `read_signal` takes an index in the plant's signals, and `scratch` is working memory.
    #[inline(always)]
    fn compute_margin<R: Real>(
        &self,
        constraint: &Constraint,
        (inputs, action): (&[R], &[R]),
        read_signal: impl Fn(usize) -> R,
        scratch: &mut Vec<R>,
    ) -> R {
        let margin = constraint.compute_margin(
            #[inline(always)]
            |operand| match operand {
                Operand::Input(index) => inputs[index],
                Operand::Control(index) if self.has_actions => {
                    R::select((action[0] - index as f32).abs().less(0.5), 1.0, 0.0)
                }
                Operand::Control(index) => action[index],
                Operand::Signal(index) => read_signal(index),
            },
            scratch,
        );
        // Finite, so that JSON can hold it.
        margin.max(f32::MIN)
    }

    /// Lowers the margins of `outcome` to those after a step, which took `action` and led to `inputs`.
    pub fn update_outcome(
        &self,
        outcome: &mut Outcome,
        (inputs, action): (&[f32], &[f32]),
        read_signal: impl Fn(usize) -> f32,
        scratch: &mut Vec<f32>,
    ) {
        for (constraint, min_margin) in self.constraints.iter().zip(&mut outcome.margins) {
            let margin = self.compute_margin(constraint, (inputs, action), &read_signal, scratch);
            *min_margin = Real::min(*min_margin, margin);
        }
    }

    /// Updates the `outcomes`, one for each slot of `pool`, after a step with `actions`.
    pub fn update_outcomes(
        &self,
        outcomes: &mut [Outcome],
        pool: &dyn Pool,
        actions: &[f32],
        scratch: &mut Vec<f32>,
    ) -> Result<()> {
        let (inputs, signals) = (pool.inputs(), pool.signals());
        let signal_count = self.readings.signal_indices.len();
        if signals.len() != signal_count * outcomes.len() {
            return Err(Error::Plant(
                "the plant declares signals, but its pool does not give them".into(),
            ));
        }
        let input_rows = inputs.chunks_exact(inputs.len() / outcomes.len());
        let rows = input_rows.zip(actions.chunks_exact(actions.len() / outcomes.len()));
        for (slot, (row, outcome)) in rows.zip(outcomes).enumerate() {
            let read_signal =
                |index: usize| signals[slot * signal_count + self.signal_columns[index]];
            self.update_outcome(outcome, row, read_signal, scratch);
        }
        Ok(())
    }
}

/// The least margins of the episodes on lanes: one row for each constraint.
pub(super) struct LaneMargins {
    running: Vec<Row>,
    /// A lane keeps stepping after the plant has ended its episode, so its margins are copied here.
    at_end: Vec<Row>,
}

impl LaneMargins {
    pub fn new(constraint_count: usize) -> Self {
        let rows = vec![Row([f32::MAX; MAX_LANES]); constraint_count];
        Self {
            running: rows.clone(),
            at_end: rows,
        }
    }

    /// Moves the margins of the finished episode in `lane` to `outcome`, and resets the lane.
    #[inline(always)]
    pub fn finish_episode(&mut self, lane: usize, was_ended_by_plant: bool, outcome: &mut Outcome) {
        if !self.running.is_empty() {
            let rows = if was_ended_by_plant {
                &self.at_end
            } else {
                &self.running
            };
            outcome.margins = rows.iter().map(|row| row.0[lane]).collect();
            (self.running.iter_mut()).for_each(|row| row.0[lane] = f32::MAX);
        }
    }
}

/// Checks the constraints in the fused kernel, which first fills `action` and `signals`.
pub(super) struct LaneMonitor<'a, R> {
    evaluator: &'a MarginEvaluator<'a>,
    pub action: Vec<R>,
    /// Indexed as the plant's signals. Empty if none is read.
    pub signals: Vec<R>,
    scratch: Vec<R>,
}

impl<'a, R: Real> LaneMonitor<'a, R> {
    /// `None` if there is no constraint.
    pub fn new(evaluator: &'a MarginEvaluator<'a>) -> Option<Self> {
        (!evaluator.constraints.is_empty()).then(|| Self {
            evaluator,
            action: vec![R::from(0.0); evaluator.action_width],
            signals: vec![R::from(f32::NAN); evaluator.signal_columns.len()],
            scratch: Vec::new(),
        })
    }

    /// Updates `margins` after a step that led to `inputs`, and ended the episodes of `ended_lanes`.
    // Out of line, so that a kernel without constraints keeps its registers and its size.
    #[cold]
    #[inline(never)]
    pub fn update_margins(&mut self, margins: &mut LaneMargins, inputs: &[R], ended_lanes: u64) {
        let Self {
            evaluator,
            action,
            signals,
            scratch,
        } = self;
        R::vectorized(
            #[inline(always)]
            || {
                for (constraint, row) in evaluator.constraints.iter().zip(&mut margins.running) {
                    let margin = evaluator.compute_margin(
                        constraint,
                        (inputs, action),
                        |index| signals[index],
                        scratch,
                    );
                    R::load(&row.0).min(margin).store(&mut row.0);
                }
            },
        );
        for lane in iterate_bits(ended_lanes) {
            for (at_end, running) in margins.at_end.iter_mut().zip(&margins.running) {
                at_end.0[lane] = running.0[lane];
            }
        }
    }
}

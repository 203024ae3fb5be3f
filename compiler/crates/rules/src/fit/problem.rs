//! A template and a trace, reduced to clauses about positions on axes.
//!
//! No comparison multiplies a variable by a column, so each compares one fixed form of the
//! variables with a value that depends on the step. That makes the search finite.

use super::super::binding::Binding;
use super::super::deadline::{Deadline, Timeout};
use super::super::exact::{self, Exact};
use super::super::formula::{Formula, Negate};
use super::super::inequality::{Inequality, is_lower_bound, is_strict};
use super::super::simplex::find_feasible_point;
use super::axis::{Axis, PositionRange};
use super::component::Component;
use super::variables::Variables;

/// The cost of violating a `where` line: more than all steps together.
pub(super) const INFEASIBLE_COST: u64 = 1 << 44;
/// The axis of comparisons without a variable. Its only position is 0.
pub(super) const NO_AXIS: usize = 0;

/// The condition that the position on an axis is at least the clause's cut or, unless
/// `holds_above`, below it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Atom {
    pub(super) axis: usize,
    /// The index of the cut in the clause.
    pub(super) slot: usize,
    pub(super) holds_above: bool,
}

impl Negate for Atom {
    fn negated(&self) -> Self {
        Self {
            holds_above: !self.holds_above,
            ..*self
        }
    }
}

/// A `select` or `where` line.
pub(super) struct Line {
    pub(super) formula: Formula<Atom>,
    pub(super) negation: Formula<Atom>,
    /// One per slot.
    pub(super) atoms: Vec<Atom>,
    pub(super) clauses: std::ops::Range<usize>,
}

/// The steps that give one line the same cuts.
#[derive(Clone, Copy)]
pub(super) struct Clause {
    pub(super) line: usize,
    first_cut: usize,
    /// The cost if the formula is false: the number of steps that took the action.
    pub(super) if_false: u64,
    /// The cost if the formula is true: the number of other steps.
    pub(super) if_true: u64,
}

impl Clause {
    pub(super) fn cost(&self, truth: bool) -> u64 {
        if truth { self.if_true } else { self.if_false }
    }
}

pub(super) struct Problem<'a> {
    pub(super) variables: Variables<'a>,
    pub(super) axes: Vec<Axis<'a>>,
    /// The `select` lines, then each conjunct of the `where` lines.
    pub(super) lines: Vec<Line>,
    pub(super) select_count: usize,
    pub(super) clauses: Vec<Clause>,
    cuts: Vec<u32>,
}

/// Where an atom's cuts come from.
enum CutSource {
    /// A comparison without variables, whose truth depends only on the step.
    Constant(Inequality),
    /// A level of its axis; `is_above_breakpoint` if the cut lies just above the level's
    /// breakpoint.
    Level {
        level: usize,
        is_above_breakpoint: bool,
    },
}

impl<'a> Problem<'a> {
    /// `columns` holds each input's values, and `step_actions` each step's action.
    pub(super) fn new(
        component: &Component<'_>,
        binding: &'a Binding<'_>,
        columns: &'a [&'a [f64]],
        step_actions: &[usize],
    ) -> Self {
        let variables = Variables::new(&component.constraints, binding);
        let mut problem = Self {
            axes: vec![Axis::new(vec![Exact::ZERO; variables.count()], columns)],
            variables,
            lines: Vec::new(),
            select_count: component.selects.len(),
            clauses: Vec::new(),
            cuts: Vec::new(),
        };
        let formulas = (component.selects.iter().map(|&(_, formula)| formula)).chain(
            component
                .constraints
                .iter()
                .flat_map(|formula| formula.conjuncts()),
        );
        let sources: Vec<Vec<CutSource>> = formulas
            .map(|formula| problem.add_line(formula, columns))
            .collect();
        let steps = step_actions.len();
        let positions: Vec<_> = problem
            .axes
            .iter_mut()
            .map(|axis| axis.rank_levels(steps))
            .collect();
        for (line, sources) in sources.iter().enumerate() {
            let rows = if line < problem.select_count {
                steps
            } else {
                1
            };
            let mut cuts = Vec::with_capacity(rows * sources.len());
            for step in 0..rows {
                cuts.extend(sources.iter().zip(&problem.lines[line].atoms).map(
                    |(source, atom)| match source {
                        CutSource::Constant(inequality) => {
                            u32::from(!inequality.holds(|input| columns[input][step]))
                        }
                        CutSource::Level {
                            level,
                            is_above_breakpoint,
                        } => {
                            let positions = &positions[atom.axis][*level];
                            positions[step.min(positions.len() - 1)]
                                + u32::from(*is_above_breakpoint)
                        }
                    },
                ));
            }
            problem.add_clauses(line, &cuts, |step| {
                (component.selects.get(line)).map(|&(action, _)| step_actions[step] == action)
            });
        }
        problem
    }

    fn add_line(
        &mut self,
        formula: &Formula<Inequality>,
        columns: &'a [&'a [f64]],
    ) -> Vec<CutSource> {
        let mut sources = Vec::new();
        let formula = formula.rewrite(&mut |inequality| {
            let (axis, holds_above, source) = self.add_comparison(inequality, columns);
            sources.push(source);
            Formula::Atom(Atom {
                axis,
                slot: sources.len() - 1,
                holds_above,
            })
        });
        self.lines.push(Line {
            negation: formula.negated(),
            atoms: formula.atoms().into_iter().copied().collect(),
            formula,
            clauses: 0..0,
        });
        sources
    }

    fn add_comparison(
        &mut self,
        inequality: &Inequality,
        columns: &'a [&'a [f64]],
    ) -> (usize, bool, CutSource) {
        let (form, sum) = self.variables.split(&inequality.sum);
        let rest = Inequality {
            sum,
            comparison: inequality.comparison,
        };
        let Some(leading_weight) = form.iter().find(|weight| !weight.is_zero()) else {
            return (NO_AXIS, true, CutSource::Constant(rest));
        };
        let Inequality { sum, comparison } = rest.scaled(&(Exact::ONE / leading_weight));
        let form: Vec<Exact> = form.iter().map(|weight| weight / leading_weight).collect();
        let axis = self
            .axes
            .iter()
            .position(|axis| axis.form == form)
            .unwrap_or_else(|| {
                self.axes.push(Axis::new(form, columns));
                self.axes.len() - 1
            });
        let (levels, sum) = (&mut self.axes[axis].levels, sum.scaled(&Exact::NEG_ONE));
        let level = levels
            .iter()
            .position(|known| *known == sum)
            .unwrap_or_else(|| {
                levels.push(sum);
                levels.len() - 1
            });
        let holds_above = is_lower_bound(comparison);
        (
            axis,
            holds_above,
            CutSource::Level {
                level,
                is_above_breakpoint: holds_above == is_strict(comparison),
            },
        )
    }

    /// `is_taken` returns whether a step took the line's action; `None` for a `where` line.
    fn add_clauses(&mut self, line: usize, cuts: &[u32], is_taken: impl Fn(usize) -> Option<bool>) {
        let mut rows: Vec<(&[u32], usize)> = cuts
            .chunks_exact(self.lines[line].atoms.len())
            .zip(0..)
            .collect();
        rows.sort_unstable();
        let first = self.clauses.len();
        for equal_rows in rows.chunk_by(|a, b| a.0 == b.0) {
            let mut clause = Clause {
                line,
                first_cut: self.cuts.len(),
                if_false: 0,
                if_true: 0,
            };
            for &(_, step) in equal_rows {
                match is_taken(step) {
                    Some(true) => clause.if_false += 1,
                    Some(false) => clause.if_true += 1,
                    None => clause.if_false = INFEASIBLE_COST,
                }
            }
            self.clauses.push(clause);
            self.cuts.extend_from_slice(equal_rows[0].0);
        }
        self.lines[line].clauses = first..self.clauses.len();
    }

    /// The clause's cuts, by slot, and whatever follows them.
    #[inline]
    pub(super) fn cuts(&self, clause: &Clause) -> &[u32] {
        &self.cuts[clause.first_cut..]
    }

    pub(super) fn holds(&self, clause: &Clause, positions: &[u32]) -> bool {
        let cuts = self.cuts(clause);
        self.lines[clause.line]
            .formula
            .holds(&|atom| (positions[atom.axis] >= cuts[atom.slot]) == atom.holds_above)
    }

    pub(super) fn compute_positions(&self, point: &[Exact]) -> Vec<u32> {
        self.axes
            .iter()
            .map(|axis| axis.position(&exact::dot(&axis.form, point)))
            .collect()
    }

    pub(super) fn cost(&self, point: &[Exact]) -> u64 {
        let positions = self.compute_positions(point);
        self.clauses
            .iter()
            .map(|clause| clause.cost(self.holds(clause, &positions)))
            .sum()
    }

    /// Values of the variables that put each of `axes` within its range.
    pub(super) fn find_point_within(
        &self,
        axes: &[usize],
        ranges: &[PositionRange],
        deadline: Deadline,
    ) -> Result<Option<Vec<Exact>>, Timeout> {
        let rows: Vec<_> = axes
            .iter()
            .filter(|&&axis| ranges[axis] != self.axes[axis].full_range())
            .map(|&axis| self.axes[axis].to_row(ranges[axis]))
            .collect();
        find_feasible_point(&rows, self.variables.count(), deadline)
    }
}

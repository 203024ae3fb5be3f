//! Fits the lines that share variables, separately from all others, so that only one such component
//! is in memory at a time.

use super::super::binding::{Binding, Symbol};
use super::super::deadline::Deadline;
use super::super::exact::{self, Exact};
use super::super::fitted::Line;
use super::super::formula::Formula;
use super::super::inequality::Inequality;
use super::super::partition::partition;
use super::super::precision::{F32_DIGITS, RoundingErrors};
use super::super::template::Template;
use super::line_search::{LimitKind, LineSearch, StopCondition};
use super::problem::{Atom, Problem};
use super::schedule::Schedule;
use super::{Threshold, dependencies, solve, tighten};

/// The minimum number of steps that a component is fitted to when time is short.
const MIN_SAMPLE_SIZE: usize = 256;
/// The approximate number of steps times comparisons that are sorted into clauses per second. That
/// cannot be interrupted, so a component that would overrun the deadline takes a sample of the
/// steps.
const WORK_PER_SECOND: f64 = 3e6;

pub(super) struct Component<'a> {
    /// The index of each `select` line in the template.
    pub(super) line_indices: Vec<usize>,
    /// Each `select` line's action and formula.
    pub(super) selects: Vec<(usize, &'a Formula<Inequality>)>,
    pub(super) constraints: Vec<&'a Formula<Inequality>>,
    pub(super) variables: Vec<usize>,
}

pub(super) struct ComponentFit {
    /// One per `select` line.
    pub(super) lines: Vec<Line>,
    /// One per variable.
    pub(super) thresholds: Vec<Threshold>,
    pub(super) bound: u64,
    pub(super) rounding_errors: RoundingErrors,
    /// Whether tightening used every step, and ran to completion.
    pub(super) is_tightened: bool,
}

impl<'a> Component<'a> {
    /// The components of `template`, the one with the fewest variables first.
    pub(super) fn split(template: &'a Template, binding: &Binding<'_>) -> Vec<Self> {
        let select_count = template.selects.len();
        let formulas: Vec<_> = (template.selects.iter().map(|select| &select.formula))
            .chain(&template.constraints)
            .collect();
        let list_variables = |formula: &&Formula<Inequality>| {
            let names = formula.atoms().into_iter().flat_map(Inequality::inputs);
            let variables = names.filter_map(|name| match binding.symbols[name] {
                Symbol::Variable(variable) => Some(variable),
                Symbol::Input(_) => None,
            });
            variables.collect()
        };
        // A variable whose terms cancel is in no formula, and still needs a value.
        let singletons = (0..binding.variables.len()).map(|variable| vec![variable]);
        let parts = partition(formulas.iter().map(list_variables).chain(singletons));
        let components = parts.into_iter().map(|part| {
            let (line_indices, others): (Vec<usize>, _) =
                part.items.iter().partition(|&&item| item < select_count);
            Self {
                selects: line_indices
                    .iter()
                    .map(|&line| (binding.select_actions[line], formulas[line]))
                    .collect(),
                line_indices,
                constraints: others
                    .iter()
                    .filter_map(|&item| formulas.get(item).copied())
                    .collect(),
                variables: part.keys,
            }
        });
        components.collect()
    }

    /// Fails with the reason why no values satisfy the `where` lines.
    pub(super) fn fit(
        &self,
        binding: &Binding<'_>,
        schedule: Schedule,
    ) -> Result<ComponentFit, &'static str> {
        // The minimum number of failures on a sample is still a lower bound for the complete trace.
        let comparison_count: usize = self
            .selects
            .iter()
            .map(|(_, formula)| formula.atoms().len())
            .sum();
        let max_work = schedule.first_solution.remaining().as_secs_f64() * WORK_PER_SECOND;
        let sample_size = (max_work as usize / comparison_count.max(1)).max(MIN_SAMPLE_SIZE);
        let stride = binding.step_actions.len().div_ceil(sample_size).max(1);
        let sampled_columns: Vec<Vec<f64>> = (binding.values.iter().filter(|_| stride > 1))
            .map(|column| column.iter().copied().step_by(stride).collect())
            .collect();
        let columns = match stride {
            1 => binding.values.clone(),
            _ => sampled_columns.iter().map(Vec::as_slice).collect(),
        };
        let step_actions: Vec<usize> = binding
            .step_actions
            .iter()
            .copied()
            .step_by(stride)
            .collect();
        let problem = Problem::new(self, binding, &columns, &step_actions);
        let (basis, dependencies) = dependencies::find_basis_and_dependencies(
            &problem.axes,
            |_| true,
            schedule.first_solution,
        );
        let (mut point, bound) = solve::solve_problem(&problem, &dependencies, schedule)?;
        let line_search = LineSearch::new(&problem, schedule.tightening);
        let unbounded_axes =
            tighten::tighten_thresholds(&problem, &line_search, &basis, &mut point);
        let solution = Solution {
            active_lines: self.drop_unused_cases(&problem, &unbounded_axes),
            problem: &problem,
            binding,
        };
        let rounding_errors = solution.reduce_rounding_errors(&mut point, schedule.tightening);
        let thresholds = solution.build_thresholds(&self.variables, &line_search, &point);
        Ok(ComponentFit {
            lines: solution.build_lines(&point),
            thresholds,
            bound,
            rounding_errors,
            is_tightened: self.variables.is_empty()
                || stride == 1 && !schedule.tightening.has_expired(),
        })
    }

    fn drop_unused_cases(
        &self,
        problem: &Problem<'_>,
        unbounded_axes: &[(usize, bool)],
    ) -> Vec<ActiveLine<'a>> {
        let is_unused = |atom: &Atom| unbounded_axes.contains(&(atom.axis, !atom.holds_above));
        let lines = self
            .selects
            .iter()
            .zip(&problem.lines)
            .map(|(&(action, formula), line)| {
                let mut atoms = line.atoms.iter();
                let active_formula = formula.rewrite(&mut |inequality| match atoms.next() {
                    Some(atom) if !is_unused(atom) => Formula::Atom((atom.axis, inequality)),
                    _ => Formula::constant(false),
                });
                (action, active_formula)
            });
        lines.collect()
    }
}

/// An action, and its formula without the unused cases. Each comparison has its axis.
type ActiveLine<'a> = (usize, Formula<(usize, &'a Inequality)>);

struct Solution<'a> {
    problem: &'a Problem<'a>,
    binding: &'a Binding<'a>,
    active_lines: Vec<ActiveLine<'a>>,
}

impl Solution<'_> {
    fn build_lines(&self, point: &[Exact]) -> Vec<Line> {
        let values = self.problem.variables.values(point);
        let resolve_symbol = |name: usize| match self.binding.symbols[name] {
            Symbol::Input(input) => Ok(input),
            Symbol::Variable(variable) => Err(values[variable].clone()),
        };
        let lines = self.active_lines.iter().map(|(action, formula)| Line {
            action: *action,
            formula: formula.rewrite(&mut |(_, inequality)| inequality.substitute(resolve_symbol)),
        });
        lines.collect()
    }

    /// A threshold that equals a step's sum can exclude that step once both are rounded to `f32`.
    /// This moves such a threshold in its last digits, where that adds no failure. Returns the
    /// errors that remain.
    fn reduce_rounding_errors(&self, point: &mut [Exact], deadline: Deadline) -> RoundingErrors {
        let find_errors =
            |point: &[Exact]| RoundingErrors::find(&self.build_lines(point), self.binding);
        let mut errors = find_errors(point);
        for variable in 0..point.len() {
            let is_involved = self.problem.axes.iter().any(|axis| {
                let mut terms = axis.levels.iter().flat_map(|level| level.terms());
                !axis.form[variable].is_zero()
                    && terms.any(|term| errors.inputs.contains(&term.index))
            });
            if !is_involved || deadline.has_expired() {
                continue;
            }
            let (value, cost) = (point[variable].clone(), self.problem.cost(point));
            let candidates = (3..=F32_DIGITS).rev().flat_map(|digits| {
                let unit = exact::power_of_ten(-exact::compute_decimal_places(&value, digits));
                let count = &value / &unit;
                [count.ceil() - 1, count.floor() + 1].map(|count| Exact::from(count) * &unit)
            });
            for candidate in candidates.take_while(|_| !deadline.has_expired()) {
                let previous = std::mem::replace(&mut point[variable], candidate);
                let remaining = (self.problem.cost(point) <= cost).then(|| find_errors(point));
                match remaining.filter(|remaining| remaining.count < errors.count) {
                    Some(remaining) => errors = remaining,
                    None => point[variable] = previous,
                }
                if errors.count == 0 {
                    break;
                }
            }
        }
        errors
    }

    fn build_thresholds(
        &self,
        variables: &[usize],
        line_search: &LineSearch<'_>,
        point: &[Exact],
    ) -> Vec<Threshold> {
        let values = self.problem.variables.values(point);
        let atoms = self
            .active_lines
            .iter()
            .flat_map(|(_, formula)| formula.atoms());
        let axes_in_use: Vec<_> = atoms.map(|&(axis, _)| &self.problem.axes[axis]).collect();
        let thresholds = variables.iter().map(|&variable| {
            let step = self.problem.variables.compute_unit_step(variable);
            let [(low, low_included), (high, high_included)] =
                [Exact::NEG_ONE, Exact::ONE].map(|sign| {
                    let (steps, included) =
                        step.as_ref().map_or((Some(Exact::ZERO), true), |step| {
                            count_free_steps(line_search, point, step, &sign)
                        });
                    (
                        steps.map(|steps| {
                            exact::to_nearest_f64(&(&values[variable] + sign * steps))
                        }),
                        included,
                    )
                });
            Threshold {
                name: self.binding.variables[variable].clone(),
                value: exact::to_nearest_f64(&values[variable]),
                low,
                low_included,
                high,
                high_included,
                unused: step.is_some_and(|step| {
                    axes_in_use
                        .iter()
                        .all(|axis| exact::dot(&axis.form, &step).is_zero())
                }),
            }
        });
        thresholds.collect()
    }
}

/// The number of times that `sign * step` can be added to `point` at no cost, and whether that end
/// is included.
fn count_free_steps(
    line_search: &LineSearch<'_>,
    point: &[Exact],
    step: &[Exact],
    sign: &Exact,
) -> (Option<Exact>, bool) {
    let direction: Vec<Exact> = step.iter().map(|part| part * sign).collect();
    let limit = line_search.find_move_limit(point, &direction, StopCondition::HigherCost);
    match limit.end {
        LimitKind::Closed => (Some(limit.passed), true),
        LimitKind::Open(end) => (Some(end), false),
        LimitKind::Never => (None, false),
    }
}

//! Eliminates the free variables that a `where` equality makes dependent on others.

use super::super::binding::{Binding, Symbol};
use super::super::exact::{self, Exact};
use super::super::formula::Formula;
use super::super::inequality::{Inequality, Sum, as_equality};

/// Each variable as a sum of those that stay free: their weights, then a constant.
pub(super) struct Variables<'a> {
    sums: Vec<Vec<Exact>>,
    symbols: &'a [Symbol],
}

impl<'a> Variables<'a> {
    pub(super) fn new(constraints: &[&Formula<Inequality>], binding: &'a Binding<'_>) -> Self {
        let width = binding.variables.len();
        let unit = |variable| {
            (0..=width)
                .map(|index| Exact::from(u8::from(index == variable)))
                .collect()
        };
        let mut variables = Self {
            sums: (0..width).map(unit).collect(),
            symbols: &binding.symbols,
        };
        constraints
            .iter()
            .for_each(|constraint| variables.eliminate_equalities(constraint));
        variables
    }

    fn eliminate_equalities(&mut self, constraint: &Formula<Inequality>) {
        let Some(sum) = as_equality(constraint) else {
            if let Formula::All(parts) = constraint {
                parts
                    .iter()
                    .for_each(|part| self.eliminate_equalities(part));
            }
            return;
        };
        let (mut equation, rest) = self.split(sum);
        let Some(eliminated) = equation.iter().rposition(|weight| !weight.is_zero()) else {
            return;
        };
        equation.push(rest.constant().clone());
        for sum in &mut self.sums {
            let factor = -(&sum[eliminated] / &equation[eliminated]);
            exact::add_scaled(sum, &factor, &equation);
        }
    }

    pub(super) fn count(&self) -> usize {
        self.sums.len()
    }

    /// A template's `sum` as a form of the variables that stay free, plus a sum of inputs.
    pub(super) fn split(&self, sum: &Sum) -> (Vec<Exact>, Sum) {
        let mut form = vec![Exact::ZERO; self.count() + 1];
        let mut inputs = Vec::new();
        for term in sum.terms() {
            match self.symbols[term.index] {
                Symbol::Input(input) => inputs.push((input, term.weight.clone())),
                Symbol::Variable(variable) => {
                    exact::add_scaled(&mut form, &term.weight, &self.sums[variable])
                }
            }
        }
        let constant = form.pop().unwrap_or_default() + sum.constant();
        (form, Sum::new(inputs, constant))
    }

    /// The value of every variable, from those of the free ones.
    pub(super) fn values(&self, point: &[Exact]) -> Vec<Exact> {
        self.sums
            .iter()
            .map(|sum| exact::dot(sum, point) + &sum[self.count()])
            .collect()
    }

    /// How a `variable` depends on the free ones.
    pub(super) fn form(&self, variable: usize) -> &[Exact] {
        &self.sums[variable][..self.count()]
    }

    /// A step that raises `variable` by 1 and moves only its dependent variables; `None` if it is
    /// fixed.
    pub(super) fn compute_unit_step(&self, variable: usize) -> Option<Vec<Exact>> {
        let form = self.form(variable);
        let free = form.iter().position(|weight| !weight.is_zero())?;
        let mut step = vec![Exact::ZERO; self.count()];
        step[free] = Exact::ONE / &form[free];
        Some(step)
    }
}

//! Whether linear bounds have a common point, in exact arithmetic and with strict bounds.
//!
//! This is the simplex method of Dutertre and de Moura (2006). A solver with tolerances is
//! unsuitable: thresholds equal observed values, where `<` and `<=` differ.

use super::deadline::{Deadline, Timeout};
use super::exact::{self, Exact};

/// A number plus a multiple of an infinitesimal, which turns a strict bound into a closed one.
type DeltaRational = [Exact; 2];

/// A linear form, and the interval that its value must lie in.
#[derive(Clone, Debug)]
pub(super) struct Row<'a> {
    form: &'a [Exact],
    low: Option<DeltaRational>,
    high: Option<DeltaRational>,
}

impl<'a> Row<'a> {
    pub(super) fn new(form: &'a [Exact]) -> Self {
        Self {
            form,
            low: None,
            high: None,
        }
    }

    pub(super) fn with_lower_bound(mut self, value: Exact, strict: bool) -> Self {
        self.low = Some([value, Exact::from(i8::from(strict))]);
        self
    }

    pub(super) fn with_upper_bound(mut self, value: Exact, strict: bool) -> Self {
        self.high = Some([value, Exact::from(-i8::from(strict))]);
        self
    }
}

/// A point of `width` coordinates that satisfies every row, if there is one.
pub(super) fn find_feasible_point(
    rows: &[Row<'_>],
    width: usize,
    deadline: Deadline,
) -> Result<Option<Vec<Exact>>, Timeout> {
    if rows
        .iter()
        .any(|row| row.high.is_some() && row.low > row.high)
    {
        return Ok(None);
    }
    // Quantities are numbered: the coordinates, then the rows. The tableau gives each basic
    // quantity in terms of the others.
    let get_row = |quantity: usize| quantity.checked_sub(width).map(|row| &rows[row]);
    let low = |quantity| get_row(quantity)?.low.as_ref();
    let high = |quantity| get_row(quantity)?.high.as_ref();
    let mut tableau: Vec<Vec<Exact>> = rows.iter().map(|row| row.form.to_vec()).collect();
    let mut basic: Vec<usize> = (width..width + rows.len()).collect();
    let mut nonbasic: Vec<usize> = (0..width).collect();
    let mut values = vec![DeltaRational::default(); width + rows.len()];
    loop {
        let find_violated_bound = |quantity: usize| {
            let value = &values[quantity];
            low(quantity)
                .filter(|&low| value < low)
                .or(high(quantity).filter(|&high| value > high))
        };
        // Always choosing the lowest index (Bland's rule) guarantees termination.
        let violations =
            (0..rows.len()).filter_map(|row| Some((row, find_violated_bound(basic[row])?)));
        let Some((row, target)) = violations.min_by_key(|&(row, _)| basic[row]) else {
            return Ok(Some(resolve_infinitesimal(rows, &values[..width])));
        };
        deadline.check()?;
        let must_rise = &values[basic[row]] < target;
        let is_eligible = |&column: &usize| {
            let (weight, quantity) = (&tableau[row][column], nonbasic[column]);
            let limit = if (*weight > Exact::ZERO) == must_rise {
                high(quantity)
            } else {
                low(quantity)
            };
            !weight.is_zero() && limit != Some(&values[quantity])
        };
        let Some(column) = (0..width)
            .filter(is_eligible)
            .min_by_key(|&column| nonbasic[column])
        else {
            return Ok(None);
        };
        let change =
            [0, 1].map(|part| (&target[part] - &values[basic[row]][part]) / &tableau[row][column]);
        exact::add_scaled(&mut values[nonbasic[column]], &Exact::ONE, &change);
        for (weights, &quantity) in tableau.iter().zip(&basic) {
            exact::add_scaled(&mut values[quantity], &weights[column], &change);
        }
        pivot(&mut tableau, row, column);
        std::mem::swap(&mut basic[row], &mut nonbasic[column]);
    }
}

fn pivot(tableau: &mut [Vec<Exact>], row: usize, column: usize) {
    let mut solved = std::mem::take(&mut tableau[row]);
    let weight = std::mem::replace(&mut solved[column], Exact::NEG_ONE);
    for entry in solved.iter_mut().filter(|entry| !entry.is_zero()) {
        *entry = -(&*entry / &weight);
    }
    for weights in tableau.iter_mut().filter(|weights| !weights.is_empty()) {
        let factor = std::mem::take(&mut weights[column]);
        if !factor.is_zero() {
            exact::add_scaled(weights, &factor, &solved);
        }
    }
    tableau[row] = solved;
}

/// Replaces the infinitesimal with a power of ten that satisfies every bound.
fn resolve_infinitesimal(rows: &[Row<'_>], point: &[DeltaRational]) -> Vec<Exact> {
    let mut delta = Exact::ONE;
    loop {
        let real = |[value, multiple]: &DeltaRational| value + multiple * &delta;
        let resolved: Vec<Exact> = point.iter().map(real).collect();
        let is_satisfied = |row: &Row<'_>| {
            let value = exact::dot(row.form, &resolved);
            row.low.iter().all(|low| real(low) <= value)
                && row.high.iter().all(|high| value <= real(high))
        };
        if rows.iter().all(is_satisfied) {
            return resolved;
        }
        delta /= Exact::from(1000);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_strict_bound_empties_a_single_point() {
        let [x, y, sum] = [[1, 0], [0, 1], [1, 1]].map(|form| form.map(Exact::from));
        let solve = |strict| {
            let rows = [
                Row::new(&x).with_lower_bound(exact::from_shortest_decimal(0.1), strict),
                Row::new(&y).with_lower_bound(exact::from_shortest_decimal(0.2), false),
                Row::new(&sum).with_upper_bound(exact::from_shortest_decimal(0.3), false),
            ];
            find_feasible_point(&rows, 2, Deadline::NEVER).unwrap()
        };
        assert_eq!(
            solve(false),
            Some(vec![
                exact::from_shortest_decimal(0.1),
                exact::from_shortest_decimal(0.2)
            ])
        );
        assert_eq!(solve(true), None);
    }
}

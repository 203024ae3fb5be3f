//! Linear sums and inequalities, with exact weights.

use std::cmp::Ordering;

use treeforge_policy::Comparison;

use super::exact::{self, Exact};
use super::formula::{Formula, Negate};

/// A named quantity times a weight.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Term {
    pub(super) index: usize,
    pub(super) weight: Exact,
    pub(super) rounded: f64,
}

/// Terms, each on another quantity and none of weight zero, plus a constant.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Sum {
    terms: Vec<Term>,
    constant: Exact,
    rounded_constant: f64,
}

impl Sum {
    pub(super) fn new(weights: impl IntoIterator<Item = (usize, Exact)>, constant: Exact) -> Self {
        let mut merged: Vec<(usize, Exact)> = Vec::new();
        for (index, weight) in weights {
            match merged.iter_mut().find(|(known, _)| *known == index) {
                Some((_, total)) => *total += weight,
                None => merged.push((index, weight)),
            }
        }
        let terms = merged.into_iter().filter(|(_, weight)| !weight.is_zero());
        Self {
            terms: terms
                .map(|(index, weight)| Term {
                    index,
                    rounded: exact::to_nearest_f64(&weight),
                    weight,
                })
                .collect(),
            rounded_constant: exact::to_nearest_f64(&constant),
            constant,
        }
    }

    pub(super) fn terms(&self) -> &[Term] {
        &self.terms
    }

    pub(super) fn constant(&self) -> &Exact {
        &self.constant
    }

    pub(super) fn rounded_constant(&self) -> f64 {
        self.rounded_constant
    }

    pub(super) fn scaled(&self, factor: &Exact) -> Self {
        Self::new(
            self.terms
                .iter()
                .map(|term| (term.index, &term.weight * factor)),
            &self.constant * factor,
        )
    }

    /// The sum in floating point, and a conservative bound on its error.
    #[inline]
    pub(super) fn estimate(&self, value: impl Fn(usize) -> f64) -> (f64, f64) {
        let (mut sum, mut magnitude) = (self.rounded_constant, self.rounded_constant.abs());
        for term in &self.terms {
            let product = term.rounded * value(term.index);
            sum += product;
            magnitude += product.abs();
        }
        (sum, 1e-12 * magnitude + f64::MIN_POSITIVE)
    }

    /// The sum, with each value taken as the decimal that it was read from.
    pub(super) fn exact(&self, value: impl Fn(usize) -> f64) -> Exact {
        let products = self
            .terms
            .iter()
            .map(|term| &term.weight * exact::from_shortest_decimal(value(term.index)));
        products.fold(self.constant.clone(), |sum, product| sum + product)
    }

    /// How the sum compares with zero. Exact arithmetic decides only what floating point cannot.
    #[inline]
    pub(super) fn sign(&self, value: impl Fn(usize) -> f64) -> Ordering {
        match self.estimate(&value) {
            (sum, error) if sum.abs() > error => sum.total_cmp(&0.0),
            _ => self.exact(value).cmp(&Exact::ZERO),
        }
    }
}

/// A sum, compared with zero.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Inequality {
    pub(super) sum: Sum,
    pub(super) comparison: Comparison,
}

impl Inequality {
    #[inline]
    pub(super) fn holds(&self, value: impl Fn(usize) -> f64) -> bool {
        self.comparison.holds(self.sum.sign(value), Ordering::Equal)
    }

    /// The same inequality, with both sides multiplied by a `factor` that is not zero.
    pub(super) fn scaled(&self, factor: &Exact) -> Self {
        let comparison = if *factor < Exact::ZERO {
            self.comparison.mirrored()
        } else {
            self.comparison
        };
        Self {
            sum: self.sum.scaled(factor),
            comparison,
        }
    }

    /// With each quantity either renumbered or replaced by its value; constant if none is left. The
    /// first weight is made positive, and every number a decimal.
    pub(super) fn substitute(
        &self,
        resolve_symbol: impl Fn(usize) -> Result<usize, Exact>,
    ) -> Formula<Self> {
        let mut constant = self.sum.constant.clone();
        let mut weights = Vec::new();
        for term in &self.sum.terms {
            match resolve_symbol(term.index) {
                Ok(index) => weights.push((index, term.weight.clone())),
                Err(value) => constant += value * &term.weight,
            }
        }
        let result = Self {
            sum: Sum::new(weights, constant),
            comparison: self.comparison,
        };
        let Some(first) = result.sum.terms.first() else {
            return Formula::constant(result.holds(|_| 0.0));
        };
        let factor = Exact::from(exact::compute_decimal_places_and_factor(&result.sum.constant).1);
        Formula::Atom(result.scaled(&(factor * first.weight.signum())))
    }

    /// The index of each term.
    pub(super) fn inputs(&self) -> impl Iterator<Item = usize> {
        self.sum.terms.iter().map(|term| term.index)
    }

    pub(super) fn uses_any(&self, quantities: &[usize]) -> bool {
        self.sum
            .terms
            .iter()
            .any(|term| quantities.contains(&term.index))
    }
}

impl Negate for Inequality {
    fn negated(&self) -> Self {
        Self {
            sum: self.sum.clone(),
            comparison: self.comparison.negated(),
        }
    }
}

impl Negate for Comparison {
    fn negated(&self) -> Self {
        match self {
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
        }
    }
}

/// Whether large values of the left side satisfy it.
pub(super) fn is_lower_bound(comparison: Comparison) -> bool {
    matches!(comparison, Comparison::Greater | Comparison::GreaterOrEqual)
}

/// Whether equal sides fail it.
pub(super) fn is_strict(comparison: Comparison) -> bool {
    matches!(comparison, Comparison::Greater | Comparison::Less)
}

/// `sum == 0`, as two inequalities.
pub(super) fn build_equality(sum: &Sum) -> Formula<Inequality> {
    let side = |comparison| {
        Formula::Atom(Inequality {
            sum: sum.clone(),
            comparison,
        })
    };
    Formula::All(vec![
        side(Comparison::GreaterOrEqual),
        side(Comparison::LessOrEqual),
    ])
}

/// The sum, if `formula` says that it is zero.
pub(super) fn as_equality(formula: &Formula<Inequality>) -> Option<&Sum> {
    let Formula::All(parts) = formula else {
        return None;
    };
    let [Formula::Atom(a), Formula::Atom(b)] = &parts[..] else {
        return None;
    };
    (a.sum == b.sum && !is_strict(a.comparison) && a.comparison == b.comparison.mirrored())
        .then_some(&a.sum)
}

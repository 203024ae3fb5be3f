//! From codons to the conditions of a tree.

use treeforge_policy::{Comparison, Condition, MAX_DEPTH, Term, Tree};

use super::settings::Parameters;
use crate::Grammar;

/// The tree that `codons` decode to, if it is complete with an unused codon left and within the limits.
/// Its leaves hold `action(0)`, `action(1)`, … in pre-order.
pub(super) fn decode(
    codons: &[u32],
    parameters: &Parameters,
    action: &dyn Fn(usize) -> usize,
) -> Option<Tree> {
    let mut reader = Reader {
        codons: codons.get(1..)?.iter(),
        parameters,
        action,
        leaf_count: 0,
    };
    is_complete(codons, parameters).then(|| reader.read_split(1))?
}

/// Scans the codons without building anything, since the invalid trees are the largest.
fn is_complete(codons: &[u32], parameters: &Parameters) -> bool {
    let condition_length = parameters.count_codons_per_condition();
    let (mut codon_index, mut split_count, mut open_branches) = (1 + condition_length, 1, 2);
    while open_branches > 0
        && let Some(codon) = codons.get(codon_index)
    {
        let is_split = *codon as usize % 2;
        codon_index += 1 + is_split * condition_length;
        split_count += is_split;
        open_branches = open_branches + 2 * is_split - 1;
    }
    codon_index < codons.len() && split_count <= parameters.max_splits
}

impl Parameters {
    pub(super) fn count_codons_per_condition(&self) -> usize {
        match self.grammar {
            Grammar::Orthogonal => 4,
            _ => 2 + self.input_count + usize::from(self.bias),
        }
    }
}

/// As in the authors' grammars, a step with only one option uses up a codon too.
struct Reader<'a> {
    codons: std::slice::Iter<'a, u32>,
    parameters: &'a Parameters,
    action: &'a dyn Fn(usize) -> usize,
    leaf_count: usize,
}

impl Reader<'_> {
    fn read_codon(&mut self) -> Option<u32> {
        self.codons.next().copied()
    }

    fn read_split(&mut self, depth: usize) -> Option<Tree> {
        if depth > MAX_DEPTH {
            return None;
        }
        self.read_codon()?;
        let condition = match self.parameters.grammar {
            Grammar::Orthogonal => self.read_orthogonal_condition()?,
            _ => self.read_oblique_condition()?,
        };
        Some(Tree::split(
            condition,
            self.read_branch(depth)?,
            self.read_branch(depth)?,
        ))
    }

    fn read_branch(&mut self, depth: usize) -> Option<Tree> {
        if self.read_codon()? % 2 == 1 {
            return self.read_split(depth + 1);
        }
        self.leaf_count += 1;
        Some(Tree::action((self.action)(self.leaf_count - 1)))
    }

    fn read_orthogonal_condition(&mut self) -> Option<Condition> {
        let input = self.read_codon()? as usize % self.parameters.input_count;
        let grid = self.parameters.thresholds[input];
        let is_less = self.read_codon()? % 2 == 0 && grid.count > 1;
        let comparison = if is_less {
            Comparison::Less
        } else {
            Comparison::Greater
        };
        let threshold = grid.pick(self.read_codon()?);
        Some(Condition::axis_aligned(input, comparison, threshold as f32))
    }

    /// The normalisation is folded into the constants, so training sees the same tree that is saved.
    fn read_oblique_condition(&mut self) -> Option<Condition> {
        let parameters = self.parameters;
        self.read_codon()?;
        let mut terms = Vec::with_capacity(parameters.input_count);
        let mut threshold = 0.0;
        for (input, scale) in parameters.scales.iter().enumerate() {
            let weight = parameters.weights.pick(self.read_codon()?) / scale.unit;
            threshold += weight * scale.origin;
            let weight = to_finite_f32(weight)?;
            terms.push(Term { weight, input });
        }
        if parameters.bias {
            threshold += parameters.weights.pick(self.read_codon()?);
        }
        Some(Condition {
            terms,
            comparison: Comparison::Less,
            threshold: to_finite_f32(threshold)?,
        })
    }
}

fn to_finite_f32(value: f64) -> Option<f32> {
    Some(value as f32).filter(|value| value.is_finite())
}

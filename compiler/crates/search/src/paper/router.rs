//! Finds a tree's leaf without a branch for each condition.
//!
//! Individuals are interleaved, so the CPU cannot predict the branches of a tree traversal. Evaluating
//! eight conditions at once and combining the results as masks is faster, as in Lucchese et al.'s
//! QuickScorer.

use serde::{Deserialize, Serialize};
use treeforge_policy::{Comparison, Leaf, Tree};

const BLOCK_SIZE: usize = 8;

/// A tree, cut into blocks of its topmost levels. For finite inputs it finds the tree's own leaf.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Router {
    blocks: Vec<Block>,
    /// For each block and each input, the weight in each condition.
    weights: Vec<[f32; BLOCK_SIZE]>,
    input_count: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Block {
    /// A condition holds when its sum is below its bound.
    bounds: [f32; BLOCK_SIZE],
    /// For each condition, the exits of its `then_branch`, which are excluded if it is false.
    then_exit_masks: [u32; BLOCK_SIZE],
    /// In pre-order, so the first that is not excluded is taken: a leaf's action, or the
    /// complement of a block's index.
    exits: [i32; BLOCK_SIZE + 1],
}

impl Router {
    /// `tree` must compare with `<` or `>`, and have the terms of each condition in input order.
    pub fn new(tree: &Tree, input_count: usize) -> Self {
        let mut router = Self {
            blocks: Vec::new(),
            weights: Vec::new(),
            input_count,
        };
        router.add_block(tree);
        router
    }

    /// The action in the leaf that `inputs` reach.
    #[inline(always)]
    pub fn find_leaf(&self, inputs: &[f32]) -> usize {
        let mut index = 0;
        loop {
            let block = &self.blocks[index];
            // A length taken from `inputs` lets the caller's constant unroll the loop.
            let rows = &self.weights[index * inputs.len()..][..inputs.len()];
            let mut sums = [-0.0; BLOCK_SIZE];
            for (weights, input) in rows.iter().zip(inputs) {
                sums =
                    std::array::from_fn(|condition| sums[condition] + weights[condition] * input);
            }
            let excluded_exits = (0..BLOCK_SIZE).fold(0, |excluded_exits, condition| {
                let holds = u32::from(sums[condition] < block.bounds[condition]);
                excluded_exits | block.then_exit_masks[condition] & holds.wrapping_sub(1)
            });
            match block.exits[excluded_exits.trailing_ones() as usize] {
                action @ 0.. => return action as usize,
                next => index = !next as usize,
            }
        }
    }

    fn add_block(&mut self, tree: &Tree) -> usize {
        let index = self.blocks.len();
        self.blocks.push(Block::default());
        self.weights
            .resize((index + 1) * self.input_count, [0.0; BLOCK_SIZE]);
        let fits = |&levels: &usize| count_splits_within(tree, levels) <= BLOCK_SIZE;
        // Three levels always fit.
        let levels = if fits(&BLOCK_SIZE) {
            BLOCK_SIZE
        } else {
            (4..BLOCK_SIZE).take_while(fits).count() + 3
        };
        self.fill_block(index, tree, levels, &mut (0, 0));
        index
    }

    /// Adds the first `levels` of `tree` to a block of which `used_counts` counts the conditions and exits.
    fn fill_block(
        &mut self,
        block: usize,
        tree: &Tree,
        levels: usize,
        used_counts: &mut (usize, usize),
    ) {
        let (condition, first_exit) = *used_counts;
        let exit = match tree {
            Tree::Split(split) if levels > 0 => {
                let sign = if split.condition.comparison == Comparison::Less {
                    1.0
                } else {
                    -1.0
                };
                for term in &split.condition.terms {
                    self.weights[block * self.input_count + term.input][condition] =
                        sign * term.weight;
                }
                self.blocks[block].bounds[condition] = sign * split.condition.threshold;
                used_counts.0 += 1;
                self.fill_block(block, &split.then_branch, levels - 1, used_counts);
                self.blocks[block].then_exit_masks[condition] =
                    (1 << used_counts.1) - (1 << first_exit);
                return self.fill_block(block, &split.else_branch, levels - 1, used_counts);
            }
            Tree::Split(_) => !(self.add_block(tree) as i32),
            Tree::Leaf(Leaf::Action(action)) => *action as i32,
            Tree::Leaf(_) => 0,
        };
        self.blocks[block].exits[first_exit] = exit;
        used_counts.1 += 1;
    }
}

fn count_splits_within(tree: &Tree, levels: usize) -> usize {
    match tree {
        Tree::Split(split) if levels > 0 => {
            1 + count_splits_within(&split.then_branch, levels - 1)
                + count_splits_within(&split.else_branch, levels - 1)
        }
        _ => 0,
    }
}

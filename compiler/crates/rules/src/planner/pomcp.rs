//! One decision of POMCP: a search tree built from a set of particles.

use super::{Model, Random};

/// An action at a node.
#[derive(Clone, Copy)]
struct Edge {
    return_sum: f64,
    count: u32,
    /// Infinite while the action is untried, so that it is selected first.
    mean: f32,
    /// `1 / sqrt(count)`
    inverse_sqrt_count: f32,
}

const UNTRIED: Edge = Edge {
    return_sum: 0.0,
    count: 0,
    mean: f32::INFINITY,
    inverse_sqrt_count: 0.0,
};
/// No edge leads to the root, so its index marks a missing child.
const ROOT: usize = 0;

/// The search tree, in flat vectors that successive decisions reuse.
pub(super) struct Planner<'a, M: Model> {
    model: &'a M,
    /// `c * sqrt(ln(N + 1))` for each count of visits `N` that a search reaches.
    ucb_table: &'a [f32],
    /// By node and action.
    edges: Vec<Edge>,
    /// By edge and observation.
    children: Vec<u32>,
    /// The states that entered each child of the root, by action and observation.
    child_particles: Vec<Vec<M::State>>,
    /// The edges of the current simulation, with their rewards.
    path: Vec<(u32, f32)>,
}

/// Computes the exploration factor of UCB for each visit count below `simulations`.
pub(super) fn compute_ucb_table(exploration: f32, simulations: u32) -> Vec<f32> {
    (1..=simulations)
        .map(|visit_count| exploration * libm::log(visit_count.into()).sqrt() as f32)
        .collect()
}

impl<'a, M: Model> Planner<'a, M> {
    const ACTION_COUNT: usize = M::ACTIONS.len();

    pub(super) fn new(model: &'a M, ucb_table: &'a [f32]) -> Self {
        Self {
            model,
            ucb_table,
            edges: Vec::new(),
            children: Vec::new(),
            child_particles: vec![Vec::new(); Self::ACTION_COUNT * M::OBSERVATIONS],
            path: vec![(0, 0.0); M::HORIZON.min(ucb_table.len())],
        }
    }

    /// The `allowed` action with the highest mean return.
    pub(super) fn decide(
        &mut self,
        particles: &[M::State],
        allowed: u32,
        shared_random: &mut Random,
    ) -> usize {
        self.edges.clear();
        self.children.clear();
        self.child_particles.iter_mut().for_each(Vec::clear);
        self.add_node();
        for (action, edge) in self.edges.iter_mut().enumerate() {
            if allowed >> action & 1 == 0 {
                edge.mean = f32::NEG_INFINITY;
            }
        }
        // A local copy can stay in registers.
        let mut random = shared_random.clone();
        for _ in self.ucb_table {
            let state = particles[random.below(particles.len())].clone();
            self.simulate(state, &mut random);
        }
        let means = self.edges[..Self::ACTION_COUNT].iter().map(|edge| {
            if edge.count > 0 {
                edge.mean
            } else {
                f32::NEG_INFINITY
            }
        });
        let action = argmax(means, &mut random);
        *shared_random = random;
        action
    }

    /// Replaces `particles` with those of the last search that match `action` and `observation`.
    pub(super) fn advance(
        &mut self,
        action: usize,
        observation: usize,
        particles: &mut Vec<M::State>,
    ) {
        std::mem::swap(
            particles,
            &mut self.child_particles[action * M::OBSERVATIONS + observation],
        );
    }

    fn add_node(&mut self) -> usize {
        let first_edge = self.edges.len();
        self.edges.resize(first_edge + Self::ACTION_COUNT, UNTRIED);
        self.children
            .resize(self.edges.len() * M::OBSERVATIONS, ROOT as u32);
        first_edge
    }

    /// A node is identified by the index of its first edge.
    #[inline]
    fn simulate(&mut self, mut state: M::State, random: &mut Random) {
        let (mut node, mut depth) = (ROOT, 0);
        let mut value = loop {
            let edges = &self.edges[node..node + Self::ACTION_COUNT];
            let exploration_factor =
                self.ucb_table[edges.iter().map(|edge| edge.count as usize).sum::<usize>()];
            let action = argmax(
                edges
                    .iter()
                    .map(|edge| edge.mean + exploration_factor * edge.inverse_sqrt_count),
                random,
            );
            let transition = self.model.step(&mut state, action, random);
            self.path[depth] = ((node + action) as u32, transition.reward);
            depth += 1;
            if transition.ended || depth == M::HORIZON {
                break 0.0;
            }
            assert!(
                transition.observation < M::OBSERVATIONS,
                "a model's observation is out of range"
            );
            let slot = (node + action) * M::OBSERVATIONS + transition.observation;
            let mut child = self.children[slot] as usize;
            if child == ROOT {
                if edges[action].count == 0 {
                    break self.roll_out(state, depth, random);
                }
                child = self.add_node();
                self.children[slot] = child as u32;
            }
            if node == ROOT {
                self.child_particles[slot].push(state.clone());
            }
            node = child;
        };
        for &(edge, reward) in self.path[..depth].iter().rev() {
            value = reward + M::DISCOUNT * value;
            let edge = &mut self.edges[edge as usize];
            edge.count += 1;
            edge.return_sum += f64::from(value);
            let inverse_count = 1.0 / edge.count as f32;
            (edge.mean, edge.inverse_sqrt_count) =
                (edge.return_sum as f32 * inverse_count, inverse_count.sqrt());
        }
    }

    #[inline]
    fn roll_out(&self, mut state: M::State, depth: usize, random: &mut Random) -> f32 {
        let (mut discounted_return, mut discount) = (0.0, 1.0);
        for _ in depth..M::HORIZON {
            let transition = self
                .model
                .step(&mut state, random.below(Self::ACTION_COUNT), random);
            discounted_return += discount * transition.reward;
            discount *= M::DISCOUNT;
            if transition.ended {
                break;
            }
        }
        discounted_return
    }
}

/// The index of the maximum of at most 32 `scores`, with ties broken at random. Each score, tie
/// breaker and index are packed into one integer, so the selection is branchless.
#[inline]
fn argmax(scores: impl Iterator<Item = f32>, random: &mut Random) -> usize {
    const INDEX_MASK: u32 = 31;
    let (mut tie_breaker, stride) = random.pair();
    let keys = scores.zip(0..).map(|(score, index): (f32, u32)| {
        let bits = score.to_bits() as i32;
        let ordered = bits ^ ((bits >> 31) as u32 >> 1) as i32;
        tie_breaker = tie_breaker.wrapping_add(stride);
        i64::from(ordered) << 32 | i64::from(tie_breaker & !INDEX_MASK | index)
    });
    (keys.fold(i64::MIN, i64::max) & i64::from(INDEX_MASK)) as usize
}

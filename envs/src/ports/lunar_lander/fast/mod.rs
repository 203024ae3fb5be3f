//! The lander's implementation for search: the same physics on lanes, with different rounding.
//!
//! Collision detection branches too much for lanes, and stays scalar. It groups the episodes by
//! their number of contact points, and each group is queued until it fills a vector.

#![expect(
    clippy::needless_range_loop,
    reason = "several small arrays share each index"
)]

mod airborne;
mod block;
mod motion;
mod table;
mod velocity;

pub use airborne::solve_one as solve_airborne;
use block::{Block, PendingStep};
use heapless::Vec;
use table::MAX_LANES;

use super::engines::Throttle;
use super::episode::LanderEpisode;
use super::physics::append;
use super::physics::world::World;
use crate::{Real, Step};

/// The maximum number of contact points per leg. A leg has more only where the floor meets the
/// chain.
const MAX_POINTS: usize = 4;

/// Advances every episode by one step, on lanes `V` of a single vector.
pub fn step_many<'a, V: Real>(
    episodes: &mut [LanderEpisode],
    actions: impl Iterator<Item = &'a [f32]>,
    steps: &mut [Step],
) {
    let mut block = Block::EMPTY;
    // For 0, 1 and more points per leg: the cost of a vector is that of its most expensive lane.
    let mut queues: [Vec<PendingStep, MAX_LANES>; 3] = Default::default();
    for (index, action) in actions.enumerate().take(episodes.len()) {
        let (episode, throttle) = (&mut episodes[index], Throttle::new(action));
        let Some(point_count) = collide(&mut episode.world) else {
            steps[index] = episode.finish_step(episode.observe_hull(), throttle);
            continue;
        };
        let queue = &mut queues[point_count.min(2)];
        append(
            queue,
            PendingStep {
                index,
                throttle,
                point_count,
            },
        );
        if queue.len() == V::LANES {
            block.step::<V>(queue, episodes, steps);
            queue.clear();
        }
    }
    let [airborne_queue, single_point_queue, multi_point_queue] = &mut queues;
    if single_point_queue.len() + multi_point_queue.len() <= V::LANES {
        multi_point_queue.extend(single_point_queue.drain(..));
    }
    for queue in [airborne_queue, single_point_queue, multi_point_queue] {
        if !queue.is_empty() {
            block.step::<V>(queue, episodes, steps);
        }
    }
}

/// Detects contacts, and returns the number of points per leg that the solver needs: 0 if it needs
/// no iterations. `None` is a crash, whose reward is known.
#[inline(always)]
fn collide(world: &mut World) -> Option<usize> {
    let mut point_counts = [0; 3];
    if world.pairs.is_tracking {
        world.pairs.collide(&world.frames);
        for pair in &world.pairs.list {
            point_counts[usize::from(pair.body)] += pair.manifold.len();
        }
    }
    match point_counts {
        [0, 0, 0] => Some(usize::from(!airborne::would_converge(world))),
        [0, first, second] => Some(first.max(second).min(MAX_POINTS)),
        _ => None,
    }
}

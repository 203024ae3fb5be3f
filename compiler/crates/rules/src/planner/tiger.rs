//! The Tiger problem, in the form that ends when a door is opened.

use super::{Model, Random, Transition};

/// A tiger is behind one of two doors. Listening costs 1 and reports its side with probability
/// 0.85; opening its door costs 100, and opening the other has a reward of 10.
#[derive(Clone, Copy, Debug)]
pub struct Tiger;

/// By action, and by whether the tiger is on the right.
const REWARDS: [[f32; 2]; 3] = [[-1.0, -1.0], [-100.0, 10.0], [10.0, -100.0]];

impl Model for Tiger {
    /// Whether the tiger is on the right.
    type State = bool;
    const NAME: &str = "Tiger";
    const ACTIONS: &[&str] = &["listen", "open_left", "open_right"];
    const OBSERVATIONS: usize = 2;
    const BELIEF: &[&str] = &["p_left", "p_right"];
    const REWARD_RANGE: f32 = 110.0;

    fn start(&self, random: &mut Random) -> bool {
        random.chance(0.5)
    }

    #[inline]
    fn step(&self, is_right: &mut bool, action: usize, random: &mut Random) -> Transition {
        Transition {
            reward: REWARDS[action][usize::from(*is_right)],
            observation: usize::from(*is_right == random.chance(0.85)),
            ended: action != 0,
        }
    }

    fn belief_column(&self, is_right: &bool) -> usize {
        usize::from(*is_right)
    }
}

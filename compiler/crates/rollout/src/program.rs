//! Several controllers as one program for lanes, each lane with the constants of its own.
//!
//! The program has as many conditions as the largest tree, and every lane evaluates them all. A
//! lane holds the *position* that it has reached. Conditions have negative positions that count up
//! to -1 in pre-order. Any other position is the index of an action, or of a leaf with outputs.

use treeforge_envs::Real;
use treeforge_policy::{Addend, Controller, Leaf, Output, Split, Sum, Tree};

use super::lanes::Row;
use super::let_program::LetProgram;

/// The weight of a term that a lane's tree lacks. It cannot be 0, since an input may be infinite.
const ABSENT: f32 = f32::NAN;

/// A value's index among the signals, and its weight. Signal 0 is always 1. The inputs follow, and
/// then the slots of the `let` lines.
type WeightedSignal = (usize, f32);

/// A [`Row`] with one value per lane, or one `f32` for all lanes, which is faster.
pub(super) trait Constant {
    fn load<R: Real>(&self) -> R;
}

impl Constant for f32 {
    #[inline(always)]
    fn load<R: Real>(&self) -> R {
        R::from(*self)
    }
}

impl Constant for Row {
    #[inline(always)]
    fn load<R: Real>(&self) -> R {
        R::load(&self.0)
    }
}

pub(super) struct Program<'a> {
    lets: Option<LetProgram<'a>>,
    conditions: Vec<AffineExpression>,
    /// For each output, one per leaf.
    sums: Vec<Vec<AffineExpression>>,
    outputs: &'a [Output],
    /// For each controller: the constants of the `lets`, then each condition's weights, bound and two
    /// next positions, then each sum's weights.
    constants: Vec<f32>,
    /// For each controller, the state in which it starts an episode.
    initial_states: Vec<f32>,
    /// The number of constants per controller.
    width: usize,
    /// The number of state values per controller.
    pub state_len: usize,
    /// The number of signals that [`Program::decide`] needs.
    pub signal_count: usize,
}

/// The union of all trees' terms in one condition or sum. It preserves each tree's term order.
#[derive(Clone, Default)]
struct AffineExpression {
    signals: Vec<usize>,
    /// Whether some tree lacks one of them.
    has_absent_terms: bool,
}

impl AffineExpression {
    fn merge_terms(&mut self, terms: impl Iterator<Item = WeightedSignal>) {
        let mut next = 0;
        for (signal, _) in terms {
            let rest = self.signals[next..].iter();
            next += rest.take_while(|&&known| known < signal).count();
            if self.signals.get(next) != Some(&signal) {
                self.signals.insert(next, signal);
            }
            next += 1;
        }
    }

    /// Appends a weight for each signal: from `terms` that were merged, or 0 for a tree that does
    /// not use this expression.
    fn write_weights(
        &mut self,
        terms: Option<impl Iterator<Item = WeightedSignal>>,
        constants: &mut Vec<f32>,
    ) {
        let Some(mut terms) = terms.map(Iterator::peekable) else {
            return constants.resize(constants.len() + self.signals.len(), 0.0);
        };
        constants.extend(self.signals.iter().map(|&known| {
            let term = terms.next_if(|&(signal, _)| signal == known);
            self.has_absent_terms |= term.is_none();
            term.map_or(ABSENT, |(_, weight)| weight)
        }));
    }

    /// Takes its weights from the front of `constants`.
    #[inline(always)]
    fn evaluate<R: Real>(&self, signals: &[R], constants: &mut &[impl Constant]) -> R {
        let weights;
        (weights, *constants) = constants.split_at(self.signals.len());
        add_terms(&self.signals, self.has_absent_terms, signals, weights)
    }
}

/// The sum of the `signals` at `indices`, times the `weights`.
#[inline(always)]
pub(super) fn add_terms<R: Real>(
    indices: &[usize],
    has_absent_terms: bool,
    signals: &[R],
    weights: &[impl Constant],
) -> R {
    let mut terms = indices.iter().zip(weights);
    let mut sum = R::from(-0.0);
    if has_absent_terms {
        for (&index, weight) in terms {
            let weight: R = weight.load();
            sum = R::select(weight.at_most(weight), sum + signals[index] * weight, sum);
        }
    } else if let Some((&index, weight)) = terms.next() {
        sum = signals[index] * weight.load::<R>();
        for (&index, weight) in terms {
            sum = sum + signals[index] * weight.load::<R>();
        }
    }
    sum
}

/// `value` clamped as an output is: NaN counts as 0.
#[inline(always)]
pub(super) fn clamp_number<R: Real>(value: R, low: R, high: R) -> R {
    R::select(value.at_most(value), value, 0.0).clamp(low, high)
}

/// The terms of a condition in the form `sum < bound`.
fn list_condition_signals(
    split: &Split,
    get_signal: impl Fn(usize) -> usize,
) -> impl Iterator<Item = WeightedSignal> {
    let (sign, _) = split.condition.as_upper_bound();
    (split.condition.terms.iter()).map(move |term| (get_signal(term.input), sign * term.weight))
}

pub(super) fn list_weighted_signals(
    sum: &Sum,
    get_signal: impl Fn(usize) -> usize,
) -> impl Iterator<Item = WeightedSignal> {
    sum.0.iter().map(move |addend| match *addend {
        Addend::Constant(constant) => (0, constant),
        Addend::Term(term) => (get_signal(term.input), term.weight),
    })
}

/// A tree's conditions and sums, in pre-order.
#[derive(Default)]
struct FlatTree<'a> {
    /// Each with the positions of its `then_branch` and its `else_branch`.
    conditions: Vec<(&'a Split, [Position; 2])>,
    leaves: Vec<&'a [Sum]>,
}

#[derive(Clone, Copy)]
enum Position {
    Condition(usize),
    Leaf(usize),
}

impl<'a> FlatTree<'a> {
    /// Replaces the contents with those of `tree`, and returns the position of its root.
    fn read(&mut self, tree: &'a Tree) -> Position {
        self.conditions.clear();
        self.leaves.clear();
        self.append(tree)
    }

    fn append(&mut self, tree: &'a Tree) -> Position {
        match tree {
            Tree::Leaf(Leaf::Outputs(sums)) => {
                self.leaves.push(sums);
                Position::Leaf(self.leaves.len() - 1)
            }
            Tree::Leaf(leaf) => Position::Leaf(leaf.action_index()),
            Tree::Split(split) => {
                let index = self.conditions.len();
                self.conditions.push((split, [Position::Leaf(0); 2]));
                self.conditions[index].1 = [
                    self.append(&split.then_branch),
                    self.append(&split.else_branch),
                ];
                Position::Condition(index)
            }
        }
    }
}

impl<'a> Program<'a> {
    /// There must be at least one controller, and all must run on `f32` and have the same outputs.
    pub fn new(controllers: &[Controller<'a>], input_count: usize) -> Self {
        let get_parts =
            |controller: &Controller<'a>| controller.as_float().expect("it runs on `f32`");
        let (_, outputs) = get_parts(&controllers[0]);
        let lets = LetProgram::new(controllers, input_count, outputs);
        let map_signals = |controller: usize| {
            let lets = lets.as_ref();
            move |input| lets.map_or(input + 1, |lets| lets.get_signal(controller, input))
        };
        let (mut conditions, mut sums) = (
            vec![AffineExpression::default()],
            vec![Vec::new(); outputs.len()],
        );
        let mut flat_tree = FlatTree::default();
        for (index, controller) in controllers.iter().enumerate() {
            let get_signal = map_signals(index);
            flat_tree.read(get_parts(controller).0);
            conditions.resize(
                conditions.len().max(flat_tree.conditions.len()),
                AffineExpression::default(),
            );
            (conditions.iter_mut().zip(&flat_tree.conditions)).for_each(
                |(expression, (split, _))| {
                    expression.merge_terms(list_condition_signals(split, get_signal))
                },
            );
            for (output, expressions) in sums.iter_mut().enumerate() {
                expressions.resize(
                    expressions.len().max(flat_tree.leaves.len()),
                    AffineExpression::default(),
                );
                (expressions.iter_mut().zip(&flat_tree.leaves)).for_each(|(expression, leaf)| {
                    expression.merge_terms(list_weighted_signals(&leaf[output], get_signal))
                });
            }
        }

        let first_condition = -(conditions.len() as f32);
        let encode = |position| match position {
            Position::Condition(index) => first_condition + index as f32,
            Position::Leaf(index) => index as f32,
        };
        let expressions = conditions.iter().chain(sums.iter().flatten());
        let weight_count: usize = expressions.map(|expression| expression.signals.len()).sum();
        let mut constants =
            Vec::with_capacity((weight_count + 3 * conditions.len()) * controllers.len());
        let mut initial_states = Vec::new();
        for (index, controller) in controllers.iter().enumerate() {
            if let Some(lets) = &lets {
                lets.write_constants(index, controller, &mut constants, &mut initial_states);
            }
            let (get_signal, root) = (map_signals(index), flat_tree.read(get_parts(controller).0));
            for (index, expression) in conditions.iter_mut().enumerate() {
                let condition = flat_tree.conditions.get(index);
                expression.write_weights(
                    condition.map(|(split, _)| list_condition_signals(split, get_signal)),
                    &mut constants,
                );
                // A lone leaf is both branches of the first condition. Other padding is unreachable.
                let (bound, next) = condition.map_or((0.0, [root; 2]), |&(split, next)| {
                    (split.condition.as_upper_bound().1, next)
                });
                constants.extend([bound, encode(next[0]), encode(next[1])]);
            }
            for (output, expressions) in sums.iter_mut().enumerate() {
                for (index, expression) in expressions.iter_mut().enumerate() {
                    let leaf = flat_tree.leaves.get(index);
                    expression.write_weights(
                        leaf.map(|leaf| list_weighted_signals(&leaf[output], get_signal)),
                        &mut constants,
                    );
                }
            }
        }
        Self {
            width: constants.len() / controllers.len(),
            state_len: initial_states.len() / controllers.len(),
            signal_count: 1 + input_count + lets.as_ref().map_or(0, LetProgram::slot_count),
            lets,
            conditions,
            sums,
            outputs,
            constants,
            initial_states,
        }
    }

    /// The constants of the controller at `index`.
    #[inline]
    pub fn constants(&self, index: usize) -> &[f32] {
        &self.constants[index * self.width..][..self.width]
    }

    /// The state in which the controller at `index` starts an episode.
    #[inline]
    pub fn initial_state(&self, index: usize) -> &[f32] {
        &self.initial_states[index * self.state_len..][..self.state_len]
    }

    /// Advances the controllers' `state`, and writes what the plant receives: the action's index, or
    /// each output.
    #[inline(always)]
    pub fn decide<R: Real>(
        &self,
        signals: &mut [R],
        state: &mut [R],
        mut constants: &[impl Constant],
        action: Action<'_, R>,
    ) {
        if let Some(lets) = &self.lets {
            constants = lets.update(signals, state, constants);
        }
        let mut position = find_next_position(&self.conditions[0], signals, &mut constants);
        let mut current = -(self.conditions.len() as f32);
        for expression in &self.conditions[1..] {
            current += 1.0;
            let next = find_next_position(expression, signals, &mut constants);
            position = R::select(position.at_most(current), next, position);
        }
        let values = match action {
            Action::Index(index) => {
                *index = position;
                if let Some(lets) = &self.lets {
                    // A copy, so that the action of a stateless controller can stay in registers.
                    lets.commit(&mut [position], state);
                }
                return;
            }
            Action::Outputs(values) => values,
        };
        for (output, value) in values.iter_mut().enumerate() {
            let (expressions, range) = (&self.sums[output], self.outputs[output].range);
            let (mut selected, mut current) =
                (expressions[0].evaluate(signals, &mut constants), 0.0);
            for expression in &expressions[1..] {
                current += 1.0;
                let sum = expression.evaluate(signals, &mut constants);
                selected = R::select(position.at_least(current), sum, selected);
            }
            *value = clamp_number(selected, range.low.into(), range.high.into());
            if self.outputs[output].is_integer {
                *value = value.round() + 0.0;
            }
        }
        if let Some(lets) = &self.lets {
            lets.commit(values, state);
        }
    }
}

/// The destination of a decision. The variant is known at compile time.
pub(super) enum Action<'a, R> {
    Index(&'a mut R),
    Outputs(&'a mut [R]),
}

/// The position after `condition`. Takes its constants from the front of `constants`.
#[inline(always)]
fn find_next_position<R: Real>(
    condition: &AffineExpression,
    signals: &[R],
    constants: &mut &[impl Constant],
) -> R {
    // A term count that is known at compile time needs no loop, and one bounds check of `constants`.
    match (condition.has_absent_terms, &condition.signals[..]) {
        (false, &[a, b]) => select_branch(&[a, b], false, signals, constants),
        (false, &[a]) => select_branch(&[a], false, signals, constants),
        (has_absent_terms, indices) => select_branch(indices, has_absent_terms, signals, constants),
    }
}

#[inline(always)]
fn select_branch<R: Real>(
    indices: &[usize],
    has_absent_terms: bool,
    signals: &[R],
    constants: &mut &[impl Constant],
) -> R {
    let own_constants;
    (own_constants, *constants) = constants.split_at(indices.len() + 3);
    let [weights @ .., bound, then_position, else_position] = own_constants else {
        unreachable!("three constants follow the weights");
    };
    let holds = add_terms(indices, has_absent_terms, signals, weights).less(bound.load::<R>());
    R::select(holds, then_position.load::<R>(), else_position.load::<R>())
}

//! Rows on which one condition of a shield's guards determines the result.

use rand::seq::IndexedRandom;
use treeforge_policy::{Condition, Formula, Guards};

use super::{ProbeGenerator, Row};

/// The maximum number of moves to satisfy the goals of one condition.
const MAX_MOVES: usize = 64;
/// The maximum number of passes over all conditions, each from another row.
const MAX_PASSES: usize = 4;

/// A formula, and the value that it must have.
type Goal<'a> = (&'a Formula<Condition>, bool);

impl ProbeGenerator {
    pub(super) fn probe_guards(&mut self, guards: &Guards, rows: &[Row]) {
        for row in rows.iter().take(MAX_PASSES) {
            let mut row = row.clone();
            for (_, condition) in guards.guarded_actions() {
                self.probe_formula(condition, &mut Vec::new(), &mut row);
            }
            // The fallback applies only where every guard is false.
            let goals: Vec<Goal<'_>> = guards
                .guarded_actions()
                .map(|(_, condition)| (condition, false))
                .collect();
            self.satisfy_goals(&goals, &mut row, 2 * guards.conditions().count());
            self.values.extend(row);
        }
    }

    /// `goals` are the values of the other operands under which `formula` determines its guard.
    /// `row` is reused from one condition to the next, since adjacent conditions have almost the
    /// same goals.
    fn probe_formula<'a>(
        &mut self,
        formula: &'a Formula<Condition>,
        goals: &mut Vec<Goal<'a>>,
        row: &mut Row,
    ) {
        let (parts, neutral) = match formula {
            Formula::Atom(condition) => return self.probe_condition(condition, goals, row),
            Formula::All(parts) => (parts, true),
            Formula::Any(parts) => (parts, false),
        };
        let outer_count = goals.len();
        for (index, part) in parts.iter().enumerate() {
            let others = parts[..index].iter().chain(&parts[index + 1..]);
            goals.extend(others.map(|other| (other, neutral)));
            self.probe_formula(part, goals, row);
            goals.truncate(outer_count);
        }
    }

    fn probe_condition(&mut self, condition: &Condition, goals: &[Goal<'_>], row: &mut Row) {
        for attempts_left in (0..4).rev() {
            self.satisfy_goals(goals, row, MAX_MOVES);
            let Some((input, pair)) = self.bisect_boundary(row, condition) else {
                continue;
            };
            let masking_row = pair.iter().find(|row| find_unmet(goals, row).is_some());
            match masking_row {
                Some(masking_row) if attempts_left > 0 => row.clone_from(masking_row),
                _ => {
                    self.add_crossing(input, &pair);
                    break;
                }
            }
        }
        self.add_special_value(row, &condition.terms);
    }

    /// Local search: flips a random condition that keeps a goal from being met.
    fn satisfy_goals(&mut self, goals: &[Goal<'_>], row: &mut Row, move_count: usize) {
        for _ in 0..move_count {
            let Some((formula, expected)) = find_unmet(goals, row) else {
                return;
            };
            let mut conditions = formula.atoms();
            conditions.retain(|condition| condition.holds(row) != expected);
            let Some(&condition) = conditions.choose(&mut self.rng) else {
                return;
            };
            // An equality is met only on its boundary, and a margin survives quantization.
            let inside = self.project_onto_path(row.clone(), &vec![(condition, expected)], 1);
            let boundary = self
                .bisect_boundary(row, condition)
                .into_iter()
                .flat_map(|(_, pair)| pair);
            let moved: Vec<Row> = inside
                .into_iter()
                .chain(boundary.filter(|row| condition.holds(row) == expected))
                .collect();
            let complete = moved.iter().find(|row| find_unmet(goals, row).is_none());
            if let Some(moved) = complete.or(moved.choose(&mut self.rng)) {
                row.clone_from(moved);
            }
        }
    }
}

fn find_unmet<'a>(goals: &[Goal<'a>], row: &[f32]) -> Option<Goal<'a>> {
    goals
        .iter()
        .copied()
        .find(|(formula, expected)| formula.holds(&|condition| condition.holds(row)) != *expected)
}

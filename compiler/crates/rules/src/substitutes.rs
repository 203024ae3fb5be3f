//! Subtrees that make any tree obey a shield.

use treeforge_policy::{
    Condition, Controls, Error, Interface, Leaf, MAX_DEPTH, Number, Policy, Result, Tree,
};

use super::check::{Semantics, check};
use super::decision_tree::build_decision_tree;
use super::fitted::Rules;
use super::formula::Formula;
use super::precision::to_f32_formula;

/// The most splits in a substitute. Every leaf of a tree gets a copy of one.
const MAX_SUBSTITUTE_SPLITS: usize = 128;
/// The greatest depth of a substitute, which leaves the other half to the tree above it.
const MAX_SUBSTITUTE_DEPTH: usize = MAX_DEPTH / 2;

/// For each action of `interface`, the tree that chooses it where the `rules` allow it, and an
/// allowed action elsewhere: of those with the fewest comparisons, the nearest in the list.
///
/// A tree whose leaves are replaced with them passes [`check`] with [`Semantics::OnlyWhen`]. It is
/// an error if the rules allow no action for some input within the ranges of `interface`.
pub fn build_action_substitutes(rules: &Rules, interface: &Interface) -> Result<Vec<Tree>> {
    let Controls::Actions(actions) = &interface.controls else {
        return Err(Error::Invalid(
            "a shield allows named actions, and this plant has continuous outputs; limit those with a constraint".into(),
        ));
    };
    rules.check_f32_precision()?;
    let (input_names, action_names) = (interface.input_names(), interface.controls.names());
    let lines = rules
        .moved_to(&input_names, &action_names, "the plant")?
        .lines;
    let build_formula = |action| {
        let own_lines = lines.iter().filter(|line| line.action == action);
        let formulas = own_lines.map(|line| to_f32_formula(&line.formula));
        Ok(Formula::all(formulas.collect::<Result<Vec<_>>>()?))
    };
    let formulas: Vec<_> = (0..actions.len())
        .map(build_formula)
        .collect::<Result<_>>()?;
    let substitute = |(action, name)| {
        let tree = build_substitute(action, &formulas, interface).ok_or_else(|| {
            Error::Invalid(format!(
                "the shield is too large: as a tree, the choice between `{name}` and its alternatives exceeds \
                 the limit of {MAX_SUBSTITUTE_SPLITS} conditions, or of {MAX_SUBSTITUTE_DEPTH} on a path"
            ))
        })?;
        prove_substitute(rules, Policy::new(None, interface.clone(), tree))
    };
    actions.iter().enumerate().map(substitute).collect()
}

/// `formulas` holds the condition under which each action is allowed.
fn build_substitute(
    action: usize,
    formulas: &[Formula<Condition>],
    interface: &Interface,
) -> Option<Tree> {
    let mut candidates: Vec<usize> = (0..formulas.len())
        .filter(|&other| formulas[other].as_constant() != Some(false))
        .collect();
    candidates.sort_by_cached_key(|&other| {
        let atom_count = formulas[other].atoms().len();
        (other != action, atom_count, other.abs_diff(action))
    });
    // The last candidate needs no test: where it is forbidden too, no tree can obey the rules.
    let last_candidate = candidates.pop().unwrap_or(action);
    let tested: Vec<_> = (candidates.iter())
        .map(|&candidate| formulas[candidate].clone())
        .collect();
    let find_leaf = |open: &[Formula<&Condition>]| {
        let mut truths = open.iter().map(Formula::as_constant).zip(&candidates);
        match truths.find(|(truth, _)| *truth != Some(false)) {
            Some((truth, &candidate)) => truth.map(|_| Leaf::Action(candidate)),
            None => Some(Leaf::Action(last_candidate)),
        }
    };
    build_decision_tree(&tested, interface, find_leaf).filter(|tree| {
        tree.split_count() <= MAX_SUBSTITUTE_SPLITS && tree.depth() <= MAX_SUBSTITUTE_DEPTH
    })
}

/// The tree of `substitute`, if it provably obeys the `rules`.
fn prove_substitute(rules: &Rules, substitute: Policy) -> Result<Tree> {
    let result = check(rules, &substitute, Semantics::OnlyWhen)?;
    if result.is_proven() {
        return Ok(substitute.tree);
    }
    let cause = match result.counterexample {
        Some(counterexample) => {
            let values: Vec<_> = (counterexample.inputs.iter())
                .map(|(name, value)| format!("{name} = {}", Number(*value)))
                .collect();
            let values = values.join(", ");
            format!("the rules allow no action at {values}, so no controller can obey them")
        }
        None => "the f32 rounding of a weighted sum may leave no action allowed".to_owned(),
    };
    Err(Error::Invalid(format!(
        "{cause}; make the conditions overlap, or leave one action without a `select` line"
    )))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::formula::build_seeded_config;

    const DECLARATIONS: &str = "inputs x, y in [0, 10] actions a, b, c";

    fn build_substitutes(rules: &str, declarations: &str) -> Result<Vec<Tree>> {
        let interface = Interface::parse(declarations, "plant")?;
        build_action_substitutes(&Rules::parse(rules, "rules")?, &interface)
    }

    #[test]
    fn impossible_shields_are_rejected_with_the_cause() {
        let pairs: Vec<_> = (0..12)
            .map(|index| format!("(x{index} > 1 and y{index} > 1)"))
            .collect();
        let names: Vec<_> = (0..12).map(|i| format!("x{i}, y{i}")).collect();
        let large_rules = format!("select a when {}", pairs.join(" or "));
        let large_declarations = format!("inputs {} actions a, b", names.join(", "));
        for (rules, declarations, expected) in [
            (
                "select a when x > 1",
                "inputs x outputs a in [0, 1]",
                "continuous outputs",
            ),
            ("select a when z > 1", DECLARATIONS, "`z`"),
            ("select a when step > 1", DECLARATIONS, "`step`"),
            ("select d when x > 1", DECLARATIONS, "`d`"),
            (
                "select a when x > 1\nselect b when x < 1",
                "inputs x actions a, b",
                "no action at x = 1,",
            ),
            (&large_rules, &large_declarations, "too large"),
        ] {
            let message = build_substitutes(rules, declarations)
                .unwrap_err()
                .to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn rules_need_to_cover_only_the_declared_ranges() {
        let rules = "select a when y >= 0 and y < 5\nselect b when y >= 5\nselect c when y > 7";
        assert!(build_substitutes(rules, DECLARATIONS).is_ok());
        assert!(build_substitutes(rules, "inputs y actions a, b, c").is_err());
    }

    fn generate_formula() -> impl Strategy<Value = String> {
        let atom = ("x|y|x \\+ y|x - 2 \\* y", "<|<=|>|>=", 0..6)
            .prop_map(|(sum, symbol, threshold)| format!("{sum} {symbol} {threshold}"));
        atom.prop_recursive(2, 4, 2, |inner| {
            (inner.clone(), "and|or", inner).prop_map(|(a, word, b)| format!("({a} {word} {b})"))
        })
    }

    proptest! {
        #![proptest_config(build_seeded_config(64))]

        #[test]
        fn a_substitute_keeps_an_allowed_action_and_replaces_a_forbidden_one(
            formulas in [generate_formula(), generate_formula()],
        ) {
            let text = format!(
                "#: inputs x, y\nselect a when {}\nselect b when {}",
                formulas[0], formulas[1]
            );
            let rules = Rules::parse(&text, "rules").unwrap();
            let substitutes = build_substitutes(&text, DECLARATIONS).unwrap();
            for index in 0..256_u16 {
                let inputs = [index / 16, index % 16].map(|half| f32::from(half) / 2.0);
                let is_allowed = |action| action == 2 || rules.holds(action, &inputs.map(f64::from));
                for (action, substitute) in substitutes.iter().enumerate() {
                    let chosen = substitute.find_leaf(&inputs).action_index();
                    prop_assert!(is_allowed(chosen));
                    prop_assert_eq!(chosen == action, is_allowed(action));
                }
            }
        }
    }
}

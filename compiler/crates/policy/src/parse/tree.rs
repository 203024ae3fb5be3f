//! Reads the tree.

use super::{Parser, parse_declared_name};
use crate::guards::is_within_depth;
use crate::{
    Addend, Condition, Controls, Field, Formula, Guards, Leaf, MAX_DEPTH, MAX_GUARD_CONDITIONS,
    MAX_GUARD_DEPTH, MAX_NODES, Owner, Result, Sum, Tree, syntax::Cursor,
};

impl Parser<'_> {
    pub(super) fn parse_block(&mut self, depth: usize) -> Result<Tree> {
        self.cursor.expect("{")?;
        let tree = self.parse_tree(depth)?;
        self.cursor.expect("}")?;
        Ok(tree)
    }

    pub(super) fn parse_tree(&mut self, depth: usize) -> Result<Tree> {
        let span = self.cursor.peek().span();
        self.owner = Owner::Node(self.nodes);
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            return Err(self.cursor.build_error(
                span,
                &format!("more than the limit of {MAX_NODES} conditions and leaves"),
            ));
        }
        if self.cursor.at("?") {
            return self.parse_open_leaf();
        }
        if !self.cursor.eat("if") {
            return self.parse_leaf(depth).map(Tree::Leaf);
        }
        if depth == MAX_DEPTH {
            return Err(self.cursor.build_error(
                span,
                &format!("nested deeper than the limit of {MAX_DEPTH} conditions"),
            ));
        }
        let condition = self.parse_condition()?;
        let then_branch = self.parse_block(depth + 1)?;
        if !self.cursor.eat("else") {
            return Err(self
                .cursor
                .build_unexpected_token_error("`else` (every `if` needs one)"));
        }
        let else_branch = if self.cursor.at("if") {
            self.parse_tree(depth + 1)?
        } else {
            self.parse_block(depth + 1)?
        };
        Ok(Tree::split(condition, then_branch, else_branch))
    }

    fn parse_open_leaf(&mut self) -> Result<Tree> {
        self.check_hole_is_allowed()?;
        self.cursor.advance();
        self.open_leaves.push(self.nodes - 1);
        let to_constant =
            |output: &crate::Output| Sum(vec![Addend::Constant(output.clamp_and_round(0.0))]);
        Ok(match self.controls {
            Controls::Outputs(outputs) => {
                Tree::Leaf(Leaf::Outputs(outputs.iter().map(to_constant).collect()))
            }
            _ => Tree::action(0),
        })
    }

    fn parse_condition(&mut self) -> Result<Condition> {
        let terms = self.parse_sum(0, |parser, addend, token| match addend {
            Addend::Term(term) => Ok(term),
            Addend::Constant(_) => Err(parser.cursor.build_error(
                token.span(),
                "a condition has inputs on the left and one number on the right, as in `2*x - v < 0.5`",
            )),
        })?;
        let comparison = self.cursor.parse_comparison()?;
        Ok(Condition {
            terms,
            comparison,
            threshold: self.parse_constant(Field::Threshold, 1.0)?,
        })
    }

    fn parse_leaf(&mut self, depth: usize) -> Result<Leaf> {
        match self.controls {
            Controls::Actions(_) => {
                parse_declared_name(&mut self.cursor, "action", &self.control_names)
                    .map(Leaf::Action)
            }
            Controls::Allowed(_) => self.parse_allowed_actions(depth),
            Controls::Outputs(_) => self.parse_outputs().map(Leaf::Outputs),
        }
    }

    fn parse_allowed_actions(&mut self, depth: usize) -> Result<Leaf> {
        let mut guards = Guards {
            formulas: vec![Formula::constant(false); self.control_names.len()],
            fallback: None,
        };
        let mut more = !self.cursor.at("}");
        while more {
            let name = self.cursor.peek();
            let action = parse_declared_name(&mut self.cursor, "action", &self.control_names)?;
            let (previous, has_guard) = (
                guards.formulas[action].as_constant(),
                self.cursor.eat("when"),
            );
            if has_guard && depth > 0 {
                return Err(self.cursor.build_error(
                    name.span(),
                    "`when` cannot stand inside an `if`; join the two conditions with `and`",
                ));
            }
            if previous.is_none() || has_guard && previous == Some(true) {
                return Err(self.cursor.build_error(
                    name.span(),
                    &format!("`{}` is listed twice; give it one condition", name.text),
                ));
            }
            guards.formulas[action] = if has_guard {
                self.parse_formula(0)?
            } else {
                Formula::constant(true)
            };
            more = self.cursor.eat(",");
        }
        if guards.guarded_actions().next().is_none() {
            return Ok(Leaf::Allowed(guards.unconditional_set()));
        }
        if self.cursor.eat("fallback") {
            guards.fallback = Some(parse_declared_name(
                &mut self.cursor,
                "action",
                &self.control_names,
            )?);
        }
        Ok(Leaf::Guarded(Box::new(guards)))
    }

    /// What follows `when`. `depth` counts the open brackets.
    fn parse_formula(&mut self, depth: usize) -> Result<Formula<Condition>> {
        let start = self.cursor.peek().span();
        let build_depth_error = |cursor: &Cursor<'_>| {
            cursor.build_error(
                start.clone(),
                &format!("nested deeper than the limit of {MAX_GUARD_DEPTH}"),
            )
        };
        if depth > MAX_GUARD_DEPTH {
            return Err(build_depth_error(&self.cursor));
        }
        let (mut cases, mut parts) = (Vec::new(), Vec::new());
        loop {
            if self.cursor.eat("(") {
                parts.push(self.parse_formula(depth + 1)?);
                self.cursor.expect(")")?;
            } else if self.nodes > MAX_GUARD_CONDITIONS {
                let message = format!(
                    "more than the limit of {MAX_GUARD_CONDITIONS} conditions after `when`"
                );
                return Err(self.cursor.build_error(self.cursor.peek().span(), &message));
            } else {
                self.nodes += 1;
                parts.push(Formula::Atom(self.parse_condition()?));
            }
            if !self.cursor.eat("and") {
                cases.push(Formula::all(parts.drain(..)));
                if !self.cursor.eat("or") {
                    break;
                }
            }
        }
        let formula = Formula::any(cases);
        if !is_within_depth(&formula, MAX_GUARD_DEPTH) {
            return Err(build_depth_error(&self.cursor));
        }
        Ok(formula)
    }

    fn parse_outputs(&mut self) -> Result<Vec<Sum>> {
        let mut sums = vec![Sum(Vec::new()); self.control_names.len()];
        loop {
            let name = self.cursor.peek();
            let output = parse_declared_name(&mut self.cursor, "output", &self.control_names)?;
            if !sums[output].0.is_empty() {
                return Err(self.cursor.build_error(
                    name.span(),
                    &format!("`{}` is set twice in this leaf", name.text),
                ));
            }
            self.cursor.expect("=")?;
            sums[output] = Sum(self.parse_sum(output, |_, addend, _| Ok(addend))?);
            if !self.cursor.eat(",") {
                break;
            }
        }
        match sums.iter().position(|sum| sum.0.is_empty()) {
            Some(unset) => Err(self
                .cursor
                .build_unexpected_token_error(&format!("`, {} = …`", self.control_names[unset]))),
            None => Ok(sums),
        }
    }
}

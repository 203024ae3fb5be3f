//! The leading conditions of a starting tree that no episode triggers. They protect against what the
//! plant does not simulate, so no score speaks for them.

use treeforge_policy::{Addend, Interface, Law, Split, Tree};

use super::lines::append_line;
use super::sample::Sample;

/// What is left of `tree` below its guards.
pub fn strip_guards<'a>(tree: &'a Tree, sample: &Sample) -> &'a Tree {
    let counts: Vec<usize> = sample.route(tree).map(|rows| rows.len()).collect();
    let (mut body, mut index) = (tree, 0);
    while let Tree::Split(split) = body {
        (body, index) = match (&split.then_branch, &split.else_branch) {
            (Tree::Leaf(_), rest) if counts[index + 1] == 0 => (rest, index + 2),
            (rest, Tree::Leaf(_)) if counts[index + 1] == counts[index] => (rest, index + 1),
            _ => break,
        };
    }
    body
}

/// `law` with `replacement` in the position of its node `body`, and with the lines of both.
pub fn replace_body(law: &Law, body: &Tree, replacement: &Law, interface: &Interface) -> Law {
    let mut lets = law.lets.clone();
    let mut indices: Vec<usize> = (0..interface.inputs.len()).collect();
    for mut line in replacement.lets.iter().cloned() {
        for addend in line.form.sum_mut().into_iter().flat_map(|sum| &mut sum.0) {
            if let Addend::Term(term) = addend {
                term.input = indices[term.input];
            }
        }
        indices.push(
            match lets.iter().position(|known| known.form == line.form) {
                Some(known) => interface.inputs.len() + known,
                None => append_line(&mut lets, interface, &[line.name], line.form),
            },
        );
    }
    let mut subtree = Law::from(replacement.tree.clone());
    subtree.visit_terms(&mut |term| term.input = indices[term.input]);
    let tree = replace_node(&law.tree, body, &subtree.tree);
    Law { lets, tree }
}

fn replace_node(tree: &Tree, body: &Tree, replacement: &Tree) -> Tree {
    match tree {
        _ if std::ptr::eq(tree, body) => replacement.clone(),
        Tree::Leaf(_) => tree.clone(),
        Tree::Split(split) => {
            let Split {
                condition,
                then_branch,
                else_branch,
            } = &**split;
            let replace = |branch| replace_node(branch, body, replacement);
            Tree::split(
                condition.clone(),
                replace(then_branch),
                replace(else_branch),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{MOUNTAIN_CAR, create_sample, parse_law};
    use super::*;

    #[test]
    fn untriggered_leading_conditions_of_either_polarity_are_kept_around_a_new_body() {
        let build = |lines, body| {
            let text =
                format!("{lines} if x > 50 {{ left }} else if v < 9 {{ {body} }} else {{ coast }}");
            parse_law(MOUNTAIN_CAR, &text)
        };
        let body = "if x < 3 { right } else { left }";
        let interface = Interface::parse(MOUNTAIN_CAR, "test").unwrap();
        let (law, sample) = (
            build("let d = diff(v)", body),
            create_sample((0..9).map(|x| vec![x as f32; 2]), &interface),
        );
        let stripped = strip_guards(&law.tree, &sample);
        assert_eq!(*stripped, parse_law(MOUNTAIN_CAR, body).tree);
        let replacement = "let d = diff(x) let e = diff(v) if d - e < 0 { left } else { right }";
        assert_eq!(
            replace_body(
                &law,
                stripped,
                &parse_law(MOUNTAIN_CAR, replacement),
                &interface
            ),
            build(
                "let d = diff(v) let d_2 = diff(x)",
                "if d_2 - d < 0 { left } else { right }"
            )
        );
    }
}

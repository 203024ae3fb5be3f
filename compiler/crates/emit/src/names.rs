//! Turns the names of a policy into identifiers that compile.

use std::collections::HashSet;

/// Returns one distinct ASCII identifier per name, in the given `case`.
///
/// A name that has no such form (`θ`, `_`, `_1`) becomes `role` and its index. A reserved name gets
/// the suffix `_`, and a duplicate gets a number.
pub(super) fn build_identifiers(
    names: &[&str],
    role: &str,
    case: fn(&str) -> String,
    is_reserved: impl Fn(&str) -> bool,
) -> Vec<String> {
    let mut used_identifiers = HashSet::new();
    let build_identifier = |(index, name): (usize, &&str)| {
        let mut stem = case(name);
        if !name.is_ascii() || !stem.starts_with(|first: char| first.is_ascii_alphabetic()) {
            stem = case(&format!("{role}_{index}"));
        }
        let mut identifier = stem.clone() + if is_reserved(&stem) { "_" } else { "" };
        let mut suffix = 1;
        while is_reserved(&identifier) || !used_identifiers.insert(identifier.clone()) {
            suffix += 1;
            identifier = format!("{stem}{suffix}");
        }
        identifier
    };
    names.iter().enumerate().map(build_identifier).collect()
}

#[cfg(test)]
mod tests {
    use heck::ToSnakeCase;

    #[test]
    fn edge_case_names_stay_distinct() {
        let names = ["x", "X", "x2", "type", "type_", "θ", "_", "_1", "poleAngle"];
        let actual =
            super::build_identifiers(&names, "input", str::to_snake_case, |name| name == "type");
        assert_eq!(
            actual.join(" "),
            "x x2 x22 type_ type2 input_5 input_6 input_7 pole_angle"
        );
    }
}

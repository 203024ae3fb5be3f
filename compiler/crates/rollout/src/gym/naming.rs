//! Chooses the names of a plant's inputs or controls.
//!
//! A `Dict` space sorts its keys, so a list of names in the order of the source would swap sensors.

use serde::{Deserialize, Serialize};
use treeforge_policy::{Error, Result};

/// A signal's name in its space, and the innermost `Dict` key that holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Member(String, String);

/// What a plant declares about the names of its inputs, or of its controls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Naming {
    metadata_names: Vec<String>,
    /// One for each signal if a `Dict` may have reordered them, or else none.
    sorted_members: Vec<Member>,
}

impl Naming {
    /// Replaces `names` with the `requested` ones, or else with the metadata's.
    pub(super) fn assign_names<'a>(
        &self,
        role: &str,
        names: impl ExactSizeIterator<Item = &'a mut String>,
        requested: &[String],
        print_note: impl Fn(&str),
    ) -> Result<()> {
        let is_requested = !requested.is_empty();
        let given = if is_requested {
            requested
        } else {
            &self.metadata_names
        };
        let mut given: Vec<_> = given.iter().map(|name| name.trim()).collect();
        if given.is_empty() {
            return Ok(());
        }
        let given_text = given.join(", ");
        if given.len() != names.len() {
            return Err(Error::Invalid(format!(
                "it has {} {role}, but {} are named: {given_text}",
                names.len(),
                given.len(),
            )));
        }

        let member_names: Vec<_> = self
            .sorted_members
            .iter()
            .map(|member| member.0.as_str())
            .collect();
        let order = format!(
            "its {role} in the order `{}`, since a Dict sorts its keys",
            member_names.join(", ")
        );
        let matches = || {
            given
                .iter()
                .zip(&self.sorted_members)
                .map(|(name, member)| self.matches_key(name, member))
        };
        if is_requested && matches().any(|is_match| is_match == Some(false)) {
            return Err(Error::Invalid(format!(
                "it has {order}, but they are named `{given_text}`: name them in that order"
            )));
        }
        if !matches().all(|is_match| is_match == Some(true)) {
            if is_requested {
                print_note(&format!("has {order}; they are named `{given_text}`"));
            } else {
                if !given.iter().all(|name| member_names.contains(name)) {
                    print_note(&format!(
                        "has {order}; the names in its metadata do not follow the keys, and are not used"
                    ));
                }
                given = member_names;
            }
        }
        for (name, given) in names.zip(given) {
            given.clone_into(name);
        }
        Ok(())
    }

    /// Whether the longest key that `name` contains as words is that of `member`; `None` if it
    /// contains no key.
    fn matches_key(&self, name: &str, member: &Member) -> Option<bool> {
        let delimit = |text: &str| format!("_{}_", text.to_ascii_lowercase());
        let keys = self.sorted_members.iter().map(|member| &member.1);
        keys.filter(|key| delimit(name).contains(&delimit(key)))
            .max_by_key(|&key| (key.len(), key == name, *key == member.1))
            .map(|key| *key == member.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names of a Dict with the keys `flow` and `flow_limit`.
    fn choose_names(metadata_names: &[&str], requested: &[&str]) -> Option<String> {
        let to_strings = |names: &[&str]| {
            names
                .iter()
                .map(|&name| name.to_owned())
                .collect::<Vec<_>>()
        };
        let mut names = to_strings(&["flow", "flow_limit"]);
        let naming = Naming {
            metadata_names: to_strings(metadata_names),
            sorted_members: names
                .iter()
                .map(|key| Member(key.clone(), key.clone()))
                .collect(),
        };
        naming
            .assign_names("inputs", names.iter_mut(), &to_strings(requested), |_| ())
            .ok()?;
        Some(names.join(" "))
    }

    #[test]
    fn metadata_names_are_used_only_if_they_follow_the_keys() {
        for (metadata_names, expected) in [
            (["flow_lps", "flow_limit_lps"], "flow_lps flow_limit_lps"),
            (["flow_limit_lps", "flow_lps"], "flow flow_limit"),
            (["flow_limit", "flow"], "flow flow_limit"),
            (["q_max", "q"], "flow flow_limit"),
        ] {
            assert_eq!(choose_names(&metadata_names, &[]).unwrap(), expected);
        }
    }

    #[test]
    fn requested_names_are_positional_unless_they_contradict_the_keys() {
        assert_eq!(choose_names(&[], &["q", "q_max"]).unwrap(), "q q_max");
        assert_eq!(choose_names(&[], &["q_max", "flow"]), None);
    }
}

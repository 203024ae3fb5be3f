//! Splits items into groups that share no key.

/// Indices of items, and the keys that they hold. Both are sorted.
pub(super) struct Part {
    pub(super) items: Vec<usize>,
    pub(super) keys: Vec<usize>,
}

/// The connected components of the items, each of which is given by its keys. The component with
/// the fewest keys comes first.
pub(super) fn partition(keys_of_items: impl IntoIterator<Item = Vec<usize>>) -> Vec<Part> {
    let mut parts: Vec<Part> = Vec::new();
    for (item, keys) in keys_of_items.into_iter().enumerate() {
        let mut part = Part {
            items: vec![item],
            keys: keys.clone(),
        };
        let shares_key =
            |other: &mut Part| keys.iter().any(|key| other.keys.binary_search(key).is_ok());
        for other in parts.extract_if(.., shares_key) {
            part.items.extend(other.items);
            part.keys.extend(other.keys);
        }
        part.items.sort_unstable();
        part.keys.sort_unstable();
        part.keys.dedup();
        parts.push(part);
    }
    parts.sort_by_key(|part| part.keys.len());
    parts
}

//! The paper's settings for its own plants.

use treeforge_policy::{Error, Result};

use super::Settings;
use crate::Grammar::{self, Oblique, Orthogonal};

/// A plant's first entry has the grammar of the paper's best tree for it.
pub(super) const TABLES: [(&str, Grammar, &str); 7] = [
    (
        "CartPole-v1",
        Oblique,
        include_str!("tables/cart-pole-oblique.toml"),
    ),
    (
        "CartPole-v1",
        Orthogonal,
        include_str!("tables/cart-pole-orthogonal.toml"),
    ),
    (
        "MountainCar-v0",
        Orthogonal,
        include_str!("tables/mountain-car-orthogonal.toml"),
    ),
    (
        "MountainCar-v0",
        Oblique,
        include_str!("tables/mountain-car-oblique.toml"),
    ),
    (
        "LunarLander-v3",
        Oblique,
        include_str!("tables/lunar-lander-oblique.toml"),
    ),
    (
        "Pandemic",
        Orthogonal,
        include_str!("tables/pandemic-orthogonal.toml"),
    ),
    (
        "Pandemic-tested",
        Orthogonal,
        include_str!("tables/pandemic-tested-orthogonal.toml"),
    ),
];

/// The grammar to use on `plant`, and the paper's settings for the two, which may be none.
pub(super) fn find_table(plant: &str, requested: Option<Grammar>) -> Result<(Grammar, Settings)> {
    let plant = plant.strip_prefix("gym:").unwrap_or(plant);
    let found = TABLES.iter().find(|(name, grammar, _)| {
        *name == plant && requested.is_none_or(|requested| requested == *grammar)
    });
    let Some((_, grammar, text)) = found else {
        return Ok((requested.unwrap_or(Orthogonal), Settings::default()));
    };
    let settings = toml::from_str(text).map_err(|cause| Error::Invalid(cause.to_string()))?;
    Ok((*grammar, settings))
}

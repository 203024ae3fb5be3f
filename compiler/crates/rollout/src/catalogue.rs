//! Finds a plant by its name.

use std::sync::Arc;

use treeforge_policy::{Error, Result, format_suggestion};

use super::{PlantDescription, Simulator, gym, plant_file};

/// The plants that can be named.
#[derive(Clone, Default)]
pub struct Plants(Vec<Arc<dyn Simulator>>);

impl Plants {
    /// Adds a plant, in place of any that has its name.
    #[must_use]
    pub fn with(mut self, plant: impl Simulator + 'static) -> Self {
        self.0.retain(|known| {
            !known
                .description()
                .name
                .eq_ignore_ascii_case(&plant.description().name)
        });
        self.0.push(Arc::new(plant));
        self
    }

    /// What each plant declares.
    pub fn descriptions(&self) -> impl Iterator<Item = &PlantDescription> {
        self.0.iter().map(|plant| plant.description())
    }

    /// The plant called `name` in any letter case, the file `FILE.plant`, or the Gymnasium
    /// environment `gym:ID`.
    ///
    /// `name` may come from a policy's `env` line, so this never runs a user's Python code or
    /// an FMU: open such a plant with [`gym::Environment::open`] or `fmu::open_plant`.
    pub fn open(&self, name: &str) -> Result<Arc<dyn Simulator>> {
        if gym::may_run_user_code(name) {
            return Err(Error::Invalid(format!(
                "`{name}` can run a user's Python code; if you trust it, open it with `gym::Environment::open`"
            )));
        }
        if gym::is_gym_name(name) {
            return Ok(Arc::new(gym::Environment::open(
                name,
                &gym::Options::default(),
            )?));
        }
        if plant_file::is_plant_file(name) {
            return Ok(Arc::new(plant_file::open(&plant_file::decode_name(name))?));
        }
        let Some(plant) = self
            .0
            .iter()
            .find(|plant| plant.description().name.eq_ignore_ascii_case(name))
        else {
            let hint = format_suggestion(name, self.descriptions().map(|plant| &plant.name));
            return Err(Error::Invalid(format!("unknown plant `{name}`; {hint}")));
        };
        plant
            .description()
            .interface
            .validate()
            .map_err(|cause| Error::Invalid(format!("{name}: {cause}")))?;
        Ok(Arc::clone(plant))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_rejects_a_name_that_imports_a_module() {
        let error = Plants::default()
            .open("gym:boiler:Boiler-v0")
            .err()
            .unwrap();
        assert!(
            error.to_string().contains("gym::Environment::open"),
            "{error}"
        );
    }
}

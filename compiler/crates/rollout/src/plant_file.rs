//! `.plant` files as simulators, and their names in a policy's `env` line.
//!
//! A name is the file's path, with `%`, `#` and white space percent-encoded so that it is one word.

use std::path::{self, Path, PathBuf};

use treeforge_equations::{PlantFile, find_integration_fault};
use treeforge_policy::{Error, Hint, Result, files};

use super::check::Check;
use super::{
    Conditions, Episode, EquationsSimulator, Fidelity, Job, Outcome, PlantBackend,
    PlantDescription, Pool, Simulator, gym,
};

/// The simulator of a `.plant` file.
pub struct PlantFileSimulator {
    simulator: EquationsSimulator,
    text: String,
    has_derivatives: bool,
}

/// Whether `name` is the path of a `.plant` file.
pub fn is_plant_file(name: &str) -> bool {
    let extension = Path::new(name).extension();
    !gym::is_gym_name(name)
        && extension.is_some_and(|extension| extension.eq_ignore_ascii_case("plant"))
}

/// Opens the file at `path`. It rejects a `model` line, since an FMU is code.
pub fn open(path: &Path) -> Result<PlantFileSimulator> {
    PlantFileSimulator::load(path, encode_name(path))
}

/// Opens the file that the policy at `policy_path` calls `name`. A relative path is tried from the
/// policy's directory, from each directory above that, and last from the working directory.
pub fn open_from_policy(name: &str, policy_path: &Path) -> Result<PlantFileSimulator> {
    let path = find_above(name, policy_path).unwrap_or_else(|| decode_name(name));
    PlantFileSimulator::load(&path, name.to_owned())
}

/// `name`, or the absolute path if it is a `.plant` file that [`open_from_policy`] would not find
/// from a policy in `directory`.
pub fn make_findable(name: &str, directory: &Path) -> String {
    let path = decode_name(name);
    let is_found = find_above(name, &directory.join("policy"))
        .is_some_and(|found| same_file::is_same_file(found, &path).unwrap_or(false));
    match path.canonicalize() {
        Ok(absolute) if is_plant_file(name) && !is_found => {
            // A symbolic link may lead to a file with another extension.
            let is_plant = is_plant_file(&absolute.to_string_lossy());
            encode_name(&if is_plant {
                absolute
            } else {
                path::absolute(&path).unwrap_or(path)
            })
        }
        _ => name.to_owned(),
    }
}

fn find_above(name: &str, policy_path: &Path) -> Option<PathBuf> {
    // `..` is resolved first, so that the result does not depend on whether the directory exists yet.
    let mut absolute = PathBuf::new();
    for component in path::absolute(policy_path).ok()?.components() {
        match component {
            path::Component::ParentDir => drop(absolute.pop()),
            _ => absolute.push(component),
        }
    }
    let candidates = [PathBuf::from(name), decode_percent(name)];
    (absolute.ancestors().skip(1))
        .flat_map(|directory| candidates.iter().map(|candidate| directory.join(candidate)))
        .find(|path| path.is_file())
}

/// The path that `name` stands for: itself if that exists, and otherwise its decoded form.
pub fn decode_name(name: &str) -> PathBuf {
    if Path::new(name).exists() {
        name.into()
    } else {
        decode_percent(name)
    }
}

fn decode_percent(name: &str) -> PathBuf {
    let mut parts = name.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part
            .get(..2)
            .and_then(|digits| u8::from_str_radix(digits, 16).ok())
        {
            Some(byte) => bytes.extend([byte].into_iter().chain(part[2..].bytes())),
            None => bytes.extend(b"%".iter().chain(part.as_bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned().into()
}

/// The name of the file at `path`.
pub fn encode_name(path: &Path) -> String {
    let mut name = String::new();
    for character in path.to_string_lossy().chars() {
        if character.is_whitespace() || character.is_control() || matches!(character, '#' | '%') {
            name.extend(
                character
                    .encode_utf8(&mut [0; 4])
                    .bytes()
                    .map(|byte| format!("%{byte:02X}")),
            );
        } else {
            name.push(character);
        }
    }
    name
}

impl PlantFileSimulator {
    fn load(path: &Path, name: String) -> Result<Self> {
        Self::parse(files::read_text(path)?, &path.display().to_string(), name)
    }

    /// The plant in `text`, which errors call `origin` and policies call `name`.
    pub fn parse(text: String, origin: &str, name: String) -> Result<Self> {
        let plant = PlantFile::parse(&text, origin)?;
        if plant.model.is_some() {
            let path = Path::new(origin);
            let directory = std::env::current_dir().unwrap_or_default();
            let name = encode_name(path.strip_prefix(directory).unwrap_or(path));
            let cause = "its `model` line loads an FMU, which is native code";
            return Err(Error::content(path, cause).with_hint(Hint::TrustPlant(name)));
        }
        let description = PlantDescription {
            name,
            interface: plant.interface,
            signals: Vec::new(),
            constraints: plant.constraints,
            max_steps: plant.max_steps,
            step_nanos: 0.0,
            block_size: 1,
            backend: PlantBackend::Equations,
        };
        let simulator = EquationsSimulator::new(description, plant.equations)?;
        Ok(Self {
            simulator,
            text,
            has_derivatives: plant.substeps.is_some(),
        })
    }
}

impl Simulator for PlantFileSimulator {
    fn description(&self) -> &PlantDescription {
        self.simulator.description()
    }

    fn source_digest(&self) -> Option<u64> {
        Some(crc32fast::hash(self.text.as_bytes()).into())
    }

    fn run_own_checks(&self, episodes: &[Episode]) -> Vec<Check> {
        let episodes: Vec<_> = episodes
            .iter()
            .map(|episode| (episode.seed, &episode.actions[..]))
            .collect();
        let check = || Check {
            name: "integration",
            claim: "the integration step is short enough",
            fault: find_integration_fault(&self.text, &episodes),
        };
        self.has_derivatives.then(check).into_iter().collect()
    }

    fn create_pool(&self, fidelity: Fidelity) -> Result<Box<dyn Pool + '_>> {
        self.simulator.create_pool(fidelity)
    }

    fn evaluate_batch(
        &self,
        jobs: &[Job<'_>],
        conditions: &Conditions,
    ) -> Option<Vec<Vec<Outcome>>> {
        self.simulator.evaluate_batch(jobs, conditions)
    }
}

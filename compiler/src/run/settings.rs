//! What a run is asked to do, from options or a TOML file.

use std::path::Path;

use serde::{Deserialize, Serialize};
use treeforge_policy::{Error, Result, files, format_suggestion};
use treeforge_rollout::Conditions;
use treeforge_search::{Grammar, paper};

pub(crate) const CONSTRAINT_SYNTAX: &str = "EXPRESSION <= NUMBER";
pub(crate) const CONSTRAINT_HELP: &str = "A limit (<= or >=) on inputs, outputs and signals that must hold after every step; may be repeated";

/// A way to search.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum MethodName {
    /// Tuned constants, racing, and a front of score against complexity.
    #[default]
    Default,
    /// Custode and Iacca's grammatical evolution with Q-learning leaves.
    Paper,
}

/// Whether a search may add `let` lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum StateMode {
    /// Where they clearly raise the score.
    #[default]
    Auto,
    /// Never.
    None,
}

/// What a search runs a Python plant on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum BackendChoice {
    /// Its trace, if it can be traced and the trace agrees with it.
    Auto,
    /// Python.
    Python,
}

/// A run's settings. Each is optional, and none is needed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The same seed gives the same tree, on any machine (default 0)
    #[arg(long)]
    pub seed: Option<u64>,
    /// The way to search
    #[arg(long, ignore_case = true)]
    pub method: Option<MethodName>,
    /// The conditions that a tree may hold (default: mixed; for the paper's method, its own choice)
    #[arg(long, ignore_case = true, value_parser = crate::choices::build_grammar_parser())]
    pub grammar: Option<Grammar>,
    /// Whether to add state, such as an integral or hysteresis (default: auto)
    #[arg(long, ignore_case = true)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<StateMode>,
    /// The most conditions in a tree (default: chosen by the complexity penalty)
    #[arg(long, value_name = "N")]
    #[serde(alias = "max-splits")]
    pub max_splits: Option<usize>,
    /// The most terms in a condition, and in each output of a leaf (default: chosen by the complexity penalty)
    #[arg(long, value_name = "N")]
    #[serde(alias = "max-terms", skip_serializing_if = "Option::is_none")]
    pub max_terms: Option<usize>,
    /// Steps of the plant to spend, such as 5e8 (default: follows the plant's cost)
    #[arg(long, value_name = "STEPS", value_parser = parse_count)]
    #[serde(deserialize_with = "deserialize_count")]
    pub budget: Option<u64>,
    /// The most decisions to request from a teacher (default: 200,000)
    #[arg(long, value_name = "STEPS", value_parser = parse_count)]
    #[serde(
        alias = "teacher-steps",
        deserialize_with = "deserialize_count",
        skip_serializing_if = "Option::is_none"
    )]
    pub teacher_steps: Option<u64>,
    /// Cut episodes off after this many steps (default: the plant's limit)
    #[arg(long, value_name = "N")]
    #[serde(alias = "max-steps")]
    pub max_steps: Option<u32>,
    /// Add sensor noise: its standard deviation, as a fraction of each input's own
    #[arg(long, value_name = "FRACTION")]
    pub noise: Option<f32>,
    /// The constraints that are added to the plant's own.
    #[arg(long = "constraint", value_name = CONSTRAINT_SYNTAX, help = CONSTRAINT_HELP, allow_hyphen_values = true)]
    #[serde(
        alias = "constraint",
        deserialize_with = "deserialize_texts",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub constraints: Vec<String>,
    /// What a Python plant is searched on. Its option stands with those that open a plant.
    #[arg(skip)]
    #[serde(alias = "plant-backend")]
    pub plant_backend: Option<BackendChoice>,
    /// The parameters of the paper's method.
    #[arg(skip)]
    pub paper: Option<paper::Settings>,
}

fn parse_count(text: &str) -> Result<u64, &'static str> {
    let number = text.replace('_', "").parse::<f64>().ok();
    let integer = number.filter(|number| number.fract() == 0.0 && (0.0..1e19).contains(number));
    integer
        .map(|number| number as u64)
        .ok_or("expected an integer, such as 5000000 or 5e6")
}

/// TOML reads `5e6` as a float.
fn deserialize_count<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    let number = Option::<serde_json::Number>::deserialize(input)?;
    let count = number.map(|number| parse_count(&number.to_string()));
    count.transpose().map_err(serde::de::Error::custom)
}

fn deserialize_texts<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Texts {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Texts::deserialize(input)? {
        Texts::One(text) => vec![text],
        Texts::Many(texts) => texts,
    })
}

impl Settings {
    /// Reads a TOML file whose keys are the fields' names.
    pub fn load(path: &Path) -> Result<Self> {
        let text = files::read_text(path)?;
        let settings: Self = toml::from_str(&text).map_err(|error| {
            let origin = path.display().to_string();
            let cursor = treeforge_policy::syntax::Cursor::new(&text, &origin);
            cursor.build_error(
                error.span().unwrap_or(0..0),
                &suggest_nearest_name(error.message()),
            )
        })?;
        settings
            .validate()
            .map_err(|cause| Error::content(path, cause))?;
        Ok(settings)
    }

    /// These settings, with `fallback` for those that are not set. The constraints of both apply, so
    /// that adding one never drops another.
    #[must_use]
    pub fn or(self, fallback: Self) -> Self {
        let mut constraints = fallback.constraints;
        for text in self.constraints {
            if !constraints.contains(&text) {
                constraints.push(text);
            }
        }
        Self {
            seed: self.seed.or(fallback.seed),
            method: self.method.or(fallback.method),
            grammar: self.grammar.or(fallback.grammar),
            state: self.state.or(fallback.state),
            max_splits: self.max_splits.or(fallback.max_splits),
            max_terms: self.max_terms.or(fallback.max_terms),
            budget: self.budget.or(fallback.budget),
            teacher_steps: self.teacher_steps.or(fallback.teacher_steps),
            max_steps: self.max_steps.or(fallback.max_steps),
            noise: self.noise.or(fallback.noise),
            constraints,
            plant_backend: self.plant_backend.or(fallback.plant_backend),
            paper: self.paper.or(fallback.paper),
        }
    }

    /// The same, with the seed and the method explicit.
    pub(super) fn with_explicit_defaults(self) -> Self {
        self.or(Self {
            seed: Some(0),
            method: Some(MethodName::Default),
            ..Self::default()
        })
    }

    pub(super) fn validate(&self) -> Result<()> {
        let cause = if self.budget == Some(0) {
            "the budget must be at least 1 step"
        } else if self.max_terms == Some(0) {
            "the term limit must be at least 1"
        } else if self.max_steps == Some(0) {
            "the step limit must be at least 1"
        } else if let Some(Err(cause)) = self.noise.map(Conditions::validate_noise_level) {
            cause
        } else {
            return Ok(());
        };
        Err(Error::Invalid(cause.into()))
    }

    /// The options that give these settings, but for the paper's parameters.
    pub(super) fn format_options(&self) -> Vec<String> {
        let serde_json::Value::Object(fields) = serde_json::json!(self) else {
            return Vec::new();
        };
        let option = |(key, value): (String, serde_json::Value)| {
            let text = match (value, self.noise) {
                (serde_json::Value::String(text), _) => text,
                (_, Some(noise)) if key == "noise" => noise.to_string(),
                (serde_json::Value::Number(number), _) => number.to_string(),
                _ => return None,
            };
            Some([format!("--{}", key.replace('_', "-")), text])
        };
        let constraints =
            (self.constraints.iter()).map(|text| ["--constraint".into(), text.clone()]);
        let options = fields.into_iter().filter_map(option);
        options.chain(constraints).flatten().collect()
    }
}

/// Serde lists every name that it knows, in backticks after the unknown one. One is enough.
fn suggest_nearest_name(message: &str) -> String {
    let mut names = message.split('`').skip(1).step_by(2);
    match (message.split_once(", expected"), names.next()) {
        (Some((unknown, _)), Some(given)) if unknown.starts_with("unknown") => {
            format!("{unknown}; {}", format_suggestion(given, names))
        }
        _ => message.to_owned(),
    }
}

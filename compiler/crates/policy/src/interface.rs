//! What a policy reads and what it chooses.

use serde::{Deserialize, Serialize};

/// The finite values from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    /// The least value.
    pub low: f32,
    /// The greatest value.
    pub high: f32,
}

impl Range {
    /// Every finite value.
    pub const ALL: Self = Self {
        low: f32::MIN,
        high: f32::MAX,
    };

    /// The values within `radius` of `centre`, with each end rounded.
    #[inline]
    pub fn around(centre: f32, radius: f32) -> Self {
        Self {
            low: centre - radius,
            high: centre + radius,
        }
    }

    /// The value at `fraction` of the way from `low` to `high`.
    pub fn interpolate(self, fraction: f32) -> f32 {
        self.clamp(self.low * (1.0 - fraction) + self.high * fraction)
    }

    /// Half the distance between the ends.
    pub fn half_width(self) -> f32 {
        0.5 * self.high - 0.5 * self.low
    }

    /// The part worth trying first: the whole, unless an end is so far out that it only stands
    /// for "no bound".
    #[must_use]
    pub fn to_search_range(self) -> Self {
        const UNBOUNDED_MAGNITUDE: f32 = 1e30;
        match (
            self.low > -UNBOUNDED_MAGNITUDE,
            self.high < UNBOUNDED_MAGNITUDE,
        ) {
            (true, true) => self,
            (true, false) => Self {
                high: self.low + self.low.abs().max(2.0),
                ..self
            },
            (false, true) => Self {
                low: self.high - self.high.abs().max(2.0),
                ..self
            },
            (false, false) => Self {
                low: -1.0,
                high: 1.0,
            },
        }
    }

    /// The nearest value in range; for NaN, the one nearest to zero.
    #[inline]
    pub fn clamp(self, value: f32) -> f32 {
        let value = if value.is_nan() { 0.0 } else { value };
        if value < self.low {
            self.low
        } else if value > self.high {
            self.high
        } else {
            value
        }
    }
}

/// A number that a policy reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// Its name.
    pub name: String,
    /// The values that it takes, if declared.
    pub range: Option<Range>,
}

/// A number that a policy sets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// Its name.
    pub name: String,
    /// The values that it is clamped to.
    pub range: Range,
    /// Whether it is then rounded. The ends of the range are integers if so.
    pub is_integer: bool,
    /// The most that it may then differ from its previous value: positive, and an integer if the
    /// output is.
    pub slew: Option<f32>,
}

impl Output {
    /// An output that is only clamped.
    pub fn new(name: String, range: Range) -> Self {
        Self {
            name,
            range,
            is_integer: false,
            slew: None,
        }
    }

    /// The output's value for `sum`: clamped and, for an integer, rounded to the nearest one, with
    /// ties to even and zero positive.
    #[inline]
    pub fn clamp_and_round(&self, sum: f32) -> f32 {
        let value = self.range.clamp(sum);
        if self.is_integer {
            value.round_ties_even() + 0.0
        } else {
            value
        }
    }
}

/// What a policy's leaves hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Controls {
    /// One of these actions.
    Actions(Vec<String>),
    /// A set of these actions: the policy is a shield.
    Allowed(Vec<String>),
    /// A value for each of these outputs.
    Outputs(Vec<Output>),
}

impl Controls {
    /// The names of the actions or outputs, in order.
    pub fn names(&self) -> Vec<&str> {
        match self {
            Self::Actions(names) | Self::Allowed(names) => {
                names.iter().map(String::as_str).collect()
            }
            Self::Outputs(outputs) => outputs.iter().map(|output| output.name.as_str()).collect(),
        }
    }

    /// The outputs; none unless control is continuous.
    pub fn outputs(&self) -> &[Output] {
        match self {
            Self::Outputs(outputs) => outputs,
            Self::Actions(_) | Self::Allowed(_) => &[],
        }
    }

    /// How many numbers a plant receives at each step.
    pub fn width(&self) -> usize {
        self.outputs().len().max(1)
    }

    /// The word that declares them in a `.policy` file.
    pub fn keyword(&self) -> &'static str {
        match self {
            Self::Actions(_) => "actions",
            Self::Allowed(_) => "allowed",
            Self::Outputs(_) => "outputs",
        }
    }
}

/// The inputs and controls that a policy and its plant share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    /// The seconds from one step to the next, if declared. No decision depends on it.
    pub period: Option<f32>,
    /// What is read, in order.
    pub inputs: Vec<Input>,
    /// What is chosen.
    pub controls: Controls,
    /// The integers that each action stands for, all of one length; empty if none are declared.
    pub action_values: Vec<Vec<i32>>,
}

impl Interface {
    /// An interface that declares no period and no action values.
    pub fn new(inputs: Vec<Input>, controls: Controls) -> Self {
        Self {
            period: None,
            inputs,
            controls,
            action_values: Vec::new(),
        }
    }

    /// Takes the names of `other`, by position, and keeps the ranges.
    pub fn copy_names_from(&mut self, other: &Self) {
        let controls: Vec<&mut String> = match &mut self.controls {
            Controls::Actions(names) | Controls::Allowed(names) => names.iter_mut().collect(),
            Controls::Outputs(outputs) => {
                outputs.iter_mut().map(|output| &mut output.name).collect()
            }
        };
        let inputs = self
            .inputs
            .iter_mut()
            .map(|input| &mut input.name)
            .zip(other.input_names());
        for (name, other_name) in inputs.chain(controls.into_iter().zip(other.controls.names())) {
            other_name.clone_into(name);
        }
    }

    /// The names of the inputs, in order.
    pub fn input_names(&self) -> Vec<&str> {
        self.inputs
            .iter()
            .map(|input| input.name.as_str())
            .collect()
    }
}

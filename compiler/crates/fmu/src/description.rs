//! The parts of `modelDescription.xml` that a co-simulation needs.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};
use serde::{Deserialize, Serialize};
use treeforge_equations::normalize_variable_name;

use crate::archive::DESCRIPTION_FILE;

const MAX_NESTING: usize = 256;

/// A major version of the FMI standard. It displays as its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    /// FMI 2.0.
    Fmi2 = 2,
    /// FMI 3.0.
    Fmi3 = 3,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", *self as u8)
    }
}

/// Reads `2`, `2.0`, `3.0.1` and the like.
impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split('.').next() {
            Some("2") => Ok(Self::Fmi2),
            Some("3") => Ok(Self::Fmi3),
            _ => Err("only FMI 2.0 and 3.0 are supported"),
        }
    }
}

/// The types that are read as numbers, by their names in FMI 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum ValueType {
    Float32,
    Float64,
    Int8,
    UInt8,
    Int16,
    UInt16,
    Int32,
    UInt32,
    Int64,
    UInt64,
    Boolean,
}

impl ValueType {
    pub const ALL: [Self; 11] = [
        Self::Float32,
        Self::Float64,
        Self::Int8,
        Self::UInt8,
        Self::Int16,
        Self::UInt16,
        Self::Int32,
        Self::UInt32,
        Self::Int64,
        Self::UInt64,
        Self::Boolean,
    ];

    /// Its name in XML, and in the functions that get and set it.
    pub fn format_name(self, version: Version) -> String {
        match (self, version) {
            (Self::Float64, Version::Fmi2) => "Real".to_owned(),
            (Self::Int32, Version::Fmi2) => "Integer".to_owned(),
            _ => format!("{self:?}"),
        }
    }

    fn from_element(name: &str, version: Version) -> Option<Self> {
        match (name, version) {
            ("Enumeration", Version::Fmi2) => Some(Self::Int32),
            ("Enumeration", Version::Fmi3) => Some(Self::Int64),
            _ => (Self::ALL.into_iter()).find(|known| known.format_name(version) == name),
        }
    }
}

#[derive(Debug)]
pub(crate) struct ModelDescription {
    pub version: Version,
    /// FMI 2's `guid`, or FMI 3's `instantiationToken`.
    pub token: String,
    pub model_identifier: String,
    /// `canBeInstantiatedOnlyOncePerProcess`.
    pub is_single_instance: bool,
    pub fixed_internal_step_size: Option<f64>,
    pub start_time: f64,
    pub tolerance: Option<f64>,
    pub variables: Vec<Variable>,
    /// Each normalized name or alias, and the index of its variable.
    pub names: Vec<(String, usize)>,
}

#[derive(Debug)]
pub(crate) struct Variable {
    pub reference: u32,
    /// `None` for a string, a binary or a clock.
    pub value_type: Option<ValueType>,
    pub causality: String,
    pub variability: String,
    /// Whether `initial` is `calculated`.
    pub is_calculated: bool,
    /// The `start` attribute: a list, for an array.
    pub start: Option<String>,
    /// Empty for a scalar.
    pub dimensions: Vec<Dimension>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Dimension {
    Size(usize),
    /// The value reference of the variable whose start value is the size.
    Reference(u32),
}

/// The attributes of one element.
struct Attributes<'a> {
    element: &'a str,
    values: HashMap<&'a str, Cow<'a, str>>,
}

impl<'a> Attributes<'a> {
    fn new(tag: &'a BytesStart<'_>) -> Result<Self, String> {
        let mut values = HashMap::new();
        for attribute in tag.attributes().with_checks(false) {
            let attribute = attribute.map_err(|cause| cause.to_string())?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0);
            let value = value.map_err(|cause| cause.to_string())?;
            values.insert(attribute.key.into_inner(), value);
        }
        let element = tag.name().into_inner();
        Ok(Self { element, values })
    }

    fn get_text(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(|value| &**value)
    }

    fn parse_optional<T: FromStr>(&self, key: &str) -> Result<Option<T>, String> {
        let parse = |text: &str| {
            let element = self.element;
            (text.trim().parse())
                .map_err(|_| format!("`{key}` of <{element}> is not a valid number"))
        };
        self.get_text(key).map(parse).transpose()
    }

    fn require_text(&self, key: &str) -> Result<&str, String> {
        (self.get_text(key)).ok_or_else(|| format!("<{}> has no `{key}` attribute", self.element))
    }
}

impl ModelDescription {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut reader = quick_xml::Reader::from_str(text);
        let mut description: Option<Self> = None;
        // The open elements, and the names of the root's children.
        let (mut path, mut sections) = (Vec::new(), Vec::new());
        loop {
            let event = reader.read_event();
            let outcome = match &event {
                Ok(Event::Start(_)) if path.len() == MAX_NESTING => Err(format!(
                    "nested deeper than the limit of {MAX_NESTING} levels"
                )),
                Ok(Event::Start(tag) | Event::Empty(tag)) => {
                    let outcome =
                        Attributes::new(tag).and_then(|attributes| match &mut description {
                            Some(description) => description.add_element(&path, &attributes),
                            None => {
                                Self::from_root(&attributes).map(|root| description = Some(root))
                            }
                        });
                    let name = tag.name().into_inner().to_owned();
                    sections.extend((path.len() == 1).then(|| name.clone()));
                    path.extend(matches!(event, Ok(Event::Start(_))).then_some(name));
                    outcome
                }
                Ok(Event::End(_)) => {
                    path.pop();
                    Ok(())
                }
                Ok(Event::Eof) => match description {
                    Some(description) if path.is_empty() => return description.finish(&sections),
                    _ => Err("the file ends before `</fmiModelDescription>`".to_owned()),
                },
                Ok(_) => Ok(()),
                Err(cause) => Err(cause.to_string()),
            };
            outcome.map_err(|cause| {
                let read_bytes = text.bytes().take(reader.buffer_position() as usize);
                let line = 1 + read_bytes.filter(|&byte| byte == b'\n').count();
                format!("{DESCRIPTION_FILE}, line {line}: {cause}")
            })?;
        }
    }

    fn from_root(attributes: &Attributes<'_>) -> Result<Self, String> {
        if attributes.element != "fmiModelDescription" {
            return Err("the root element is not <fmiModelDescription>".to_owned());
        }
        let text = attributes.require_text("fmiVersion")?;
        let version = (text.parse())
            .map_err(|cause| format!("the FMU has FMI version {:.20}, but {cause}", text))?;
        let token_key = match version {
            Version::Fmi2 => "guid",
            Version::Fmi3 => "instantiationToken",
        };
        Ok(Self {
            version,
            token: attributes.require_text(token_key)?.to_owned(),
            model_identifier: String::new(),
            is_single_instance: false,
            fixed_internal_step_size: None,
            start_time: 0.0,
            tolerance: None,
            variables: Vec::new(),
            names: Vec::new(),
        })
    }

    /// Reads an element within the elements `path`, of which the first is the root.
    fn add_element(&mut self, path: &[String], attributes: &Attributes<'_>) -> Result<(), String> {
        let is_in_variables = path.get(1).is_some_and(|name| name == "ModelVariables");
        match (path.len(), attributes.element) {
            (1, "CoSimulation") => {
                self.model_identifier = attributes.require_text("modelIdentifier")?.to_owned();
                let flag = attributes.get_text("canBeInstantiatedOnlyOncePerProcess");
                self.is_single_instance = matches!(flag.map(str::trim), Some("true" | "1"));
                self.fixed_internal_step_size =
                    attributes.parse_optional("fixedInternalStepSize")?;
            }
            (1, "DefaultExperiment") => {
                self.start_time = attributes.parse_optional("startTime")?.unwrap_or(0.0);
                self.tolerance = attributes.parse_optional("tolerance")?;
            }
            (2, _) if is_in_variables => self.add_variable(attributes)?,
            (3, "Alias") if is_in_variables => self.add_name(attributes)?,
            (3, element) if is_in_variables => {
                let variable = self.variables.last_mut().expect("its parent is a variable");
                if element == "Dimension" {
                    let size = attributes.parse_optional("start")?.map(Dimension::Size);
                    let reference = attributes.parse_optional("valueReference")?;
                    let dimension = size.or(reference.map(Dimension::Reference));
                    (variable.dimensions).push(dimension.ok_or("<Dimension> has no size")?);
                } else if let Some(value_type) = ValueType::from_element(element, self.version) {
                    variable.value_type = Some(value_type);
                    variable.start = attributes.get_text("start").map(str::to_owned);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// FMI 3 names the element after the type. FMI 2 has the type and the start value in a child.
    fn add_variable(&mut self, attributes: &Attributes<'_>) -> Result<(), String> {
        let get_text = |key, default| attributes.get_text(key).unwrap_or(default).to_owned();
        attributes.require_text("valueReference")?;
        self.variables.push(Variable {
            reference: attributes.parse_optional("valueReference")?.unwrap_or(0),
            value_type: ValueType::from_element(attributes.element, self.version),
            causality: get_text("causality", "local"),
            variability: get_text("variability", ""),
            is_calculated: attributes.get_text("initial") == Some("calculated"),
            start: attributes.get_text("start").map(str::to_owned),
            dimensions: Vec::new(),
        });
        self.add_name(attributes)
    }

    fn add_name(&mut self, attributes: &Attributes<'_>) -> Result<(), String> {
        let name = normalize_variable_name(attributes.require_text("name")?);
        self.names.push((name, self.variables.len() - 1));
        Ok(())
    }

    /// Rejects an FMU without co-simulation, and replaces each referenced dimension by its size.
    fn finish(mut self, sections: &[String]) -> Result<Self, String> {
        let has_section = |name: &str| sections.iter().any(|section| section == name);
        if !has_section("CoSimulation") {
            let interface = match has_section("ModelExchange") {
                true => "only Model Exchange, which has no solver",
                false => "no Co-Simulation interface",
            };
            return Err(format!(
                "has {interface}; export the model for Co-Simulation"
            ));
        }
        let sizes: HashMap<u32, usize> = (self.variables.iter())
            .filter_map(|variable| {
                Some((
                    variable.reference,
                    variable.start.as_ref()?.trim().parse().ok()?,
                ))
            })
            .collect();
        let variables = self.variables.iter_mut();
        for dimension in variables.flat_map(|variable| &mut variable.dimensions) {
            if let Dimension::Reference(reference) = *dimension
                && let Some(&size) = sizes.get(&reference)
            {
                *dimension = Dimension::Size(size);
            }
        }
        Ok(self)
    }
}

impl Variable {
    /// The size of each dimension; `None` if one has no start value.
    pub fn get_shape(&self) -> Option<Vec<usize>> {
        let get_size = |dimension: &Dimension| match *dimension {
            Dimension::Size(size) => Some(size),
            Dimension::Reference(_) => None,
        };
        self.dimensions.iter().map(get_size).collect()
    }

    /// The numbers in `start`.
    pub fn parse_start(&self) -> Vec<f64> {
        let parse = |word: &str| word.parse().unwrap_or(f64::from(word == "true"));
        let words = self.start.iter().flat_map(|text| text.split_whitespace());
        words.map(parse).collect()
    }
}

//! Gets or sets a list of variables with one FMI call for each type.

use std::collections::HashMap;

use super::ffi::{Binary, Number, Status, WARNING};
use crate::binding::Element;
use crate::description::{ValueType, Version};

pub(crate) struct Transfer {
    version: Version,
    groups: Vec<Group>,
    /// For each element, its group and its index in that group's values.
    locations: Vec<(usize, usize)>,
}

/// The variables of one type, and all their elements.
struct Group {
    value_type: ValueType,
    references: Vec<u32>,
    values: Vec<f64>,
}

impl Transfer {
    /// Each of the `elements` comes with the start values of its variable, which repeat if they are few.
    pub fn new<'a>(version: Version, elements: impl Iterator<Item = (Element, &'a [f64])>) -> Self {
        let mut groups: Vec<Group> = Vec::new();
        let mut variables = HashMap::new();
        let mut locate = |(element, start): (Element, &[f64])| {
            let (group, offset) = *variables.entry(element.get_key()).or_insert_with(|| {
                let value_type = element.value_type;
                let existing = groups
                    .iter()
                    .position(|group| group.value_type == value_type);
                let index = existing.unwrap_or_else(|| {
                    groups.push(Group {
                        value_type,
                        references: Vec::new(),
                        values: Vec::new(),
                    });
                    groups.len() - 1
                });
                let Group {
                    references, values, ..
                } = &mut groups[index];
                let offset = values.len();
                references.push(element.reference);
                values.extend(start.iter().cycle().take(element.length));
                values.resize(offset + element.length, 0.0);
                (index, offset)
            });
            (group, offset + element.index)
        };
        Self {
            version,
            locations: elements.map(&mut locate).collect(),
            groups,
        }
    }

    /// The value of each element.
    #[inline]
    pub fn list_values(&self) -> impl Iterator<Item = f64> {
        (self.locations.iter()).map(|&(group, offset)| self.groups[group].values[offset])
    }

    /// Stores the `value` of the element with this `index`.
    #[inline]
    pub fn store_value(&mut self, index: usize, value: f64) {
        let (group, offset) = self.locations[index];
        self.groups[group].values[offset] = value;
    }

    /// Sets the FMU's variables to the values if `is_set`, and otherwise gets them. An error holds the
    /// type whose call failed.
    #[inline]
    pub fn exchange(&mut self, binary: &Binary, is_set: bool) -> Result<(), (ValueType, Status)> {
        for group in &mut self.groups {
            let status = match (group.value_type, self.version) {
                (ValueType::Float64, _) => binary.access(
                    (ValueType::Float64, is_set),
                    &group.references,
                    &mut group.values,
                ),
                (ValueType::Float32, _) => group.exchange_as::<f32>(binary, is_set),
                (ValueType::Int8, _) => group.exchange_as::<i8>(binary, is_set),
                (ValueType::UInt8, _) | (ValueType::Boolean, Version::Fmi3) => {
                    group.exchange_as::<u8>(binary, is_set)
                }
                (ValueType::Int16, _) => group.exchange_as::<i16>(binary, is_set),
                (ValueType::UInt16, _) => group.exchange_as::<u16>(binary, is_set),
                (ValueType::Int32, _) | (ValueType::Boolean, Version::Fmi2) => {
                    group.exchange_as::<i32>(binary, is_set)
                }
                (ValueType::UInt32, _) => group.exchange_as::<u32>(binary, is_set),
                (ValueType::Int64, _) => group.exchange_as::<i64>(binary, is_set),
                (ValueType::UInt64, _) => group.exchange_as::<u64>(binary, is_set),
            };
            if status > WARNING {
                return Err((group.value_type, status));
            }
        }
        Ok(())
    }
}

impl Group {
    fn exchange_as<T: Number>(&mut self, binary: &Binary, is_set: bool) -> Status {
        let is_boolean = self.value_type == ValueType::Boolean;
        let normalize = |value: f64| match is_boolean {
            true => f64::from(value != 0.0),
            false => value,
        };
        let convert = |&value: &f64| T::from_f64(normalize(value));
        let mut buffer: Vec<T> = self.values.iter().map(convert).collect();
        let status = binary.access((self.value_type, is_set), &self.references, &mut buffer);
        for (value, number) in self.values.iter_mut().zip(buffer) {
            *value = normalize(number.to_f64());
        }
        status
    }
}

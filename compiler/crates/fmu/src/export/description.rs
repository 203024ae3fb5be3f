//! The XML files of an exported FMU.

use std::collections::HashSet;
use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, Event};
use treeforge_equations::widen_decimal;
use treeforge_policy::{Controls, Policy, Range};

use super::SOURCE_FILE;
use crate::description::{ValueType, Version};

type XmlWriter = Writer<Vec<u8>>;

pub(super) struct Description<'a> {
    name: &'a str,
    version: Version,
    period: Option<String>,
    pub token: String,
    /// In the order of their value references, which `controller.c` relies on.
    variables: Vec<Variable>,
}

struct Variable {
    name: String,
    value_type: ValueType,
    causality: &'static str,
    description: Option<String>,
    start: Option<String>,
}

impl Variable {
    fn new_output(name: &str, value_type: ValueType, description: String) -> Self {
        Self {
            name: name.to_owned(),
            value_type,
            causality: "output",
            description: Some(description),
            start: None,
        }
    }
}

impl<'a> Description<'a> {
    /// The description of the FMU `name`, which wraps the `header` of `policy`.
    pub fn new(policy: &Policy, name: &'a str, version: Version, header: &[u8]) -> Self {
        let mut variables = list_variables(policy);
        if version == Version::Fmi3 {
            variables.push(Variable {
                causality: "independent",
                ..Variable::new_output("time", ValueType::Float64, "Seconds".to_owned())
            });
        }
        let mut used_names = HashSet::new();
        for variable in &mut variables {
            while !used_names.insert(variable.name.clone()) {
                variable.name.push('_');
            }
        }
        let [code, text] = [header, policy.to_string().as_bytes()].map(crc32fast::hash);
        Self {
            name,
            version,
            period: (policy.interface.period).map(|period| widen_decimal(period).to_string()),
            token: format!("{{{code:08x}-{version}000-8000-8000-0000{text:08x}}}"),
            variables,
        }
    }

    /// `modelDescription.xml`.
    pub fn format_model(&self) -> Vec<u8> {
        let token_key = match self.version {
            Version::Fmi2 => "guid",
            Version::Fmi3 => "instantiationToken",
        };
        let attributes = [
            ("modelName", self.name),
            (token_key, &self.token),
            (
                "generationTool",
                concat!("treeforge ", env!("CARGO_PKG_VERSION")),
            ),
        ];
        self.format_document("fmiModelDescription", &attributes, |writer| {
            self.write_interface(writer)?;
            if let Some(period) = &self.period {
                let experiment = writer.create_element("DefaultExperiment");
                experiment
                    .with_attribute(("stepSize", &**period))
                    .write_empty()?;
            }
            write_parent(writer, "ModelVariables", &[], |writer| {
                (self.variables.iter().enumerate()).try_for_each(|(reference, variable)| {
                    self.write_variable(writer, reference, variable)
                })
            })?;
            write_parent(writer, "ModelStructure", &[], |writer| {
                self.write_structure(writer)
            })
        })
    }

    /// FMI 3's `buildDescription.xml`.
    pub fn format_build(&self) -> Vec<u8> {
        self.format_document("fmiBuildDescription", &[], |writer| {
            write_parent(
                writer,
                "BuildConfiguration",
                &[("modelIdentifier", self.name)],
                |writer| {
                    write_parent(writer, "SourceFileSet", &[("language", "C99")], |writer| {
                        write_leaf(writer, "SourceFile", &[("name", SOURCE_FILE)])
                    })
                },
            )
        })
    }

    fn format_document(
        &self,
        root: &str,
        attributes: &[(&str, &str)],
        write_children: impl FnOnce(&mut XmlWriter) -> io::Result<()>,
    ) -> Vec<u8> {
        let version = format!("{}.0", self.version);
        let attributes = [&[("fmiVersion", version.as_str())], attributes].concat();
        let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
        (writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None))))
            .and_then(|()| write_parent(&mut writer, root, &attributes, write_children))
            .expect("writing to memory cannot fail");
        writer.into_inner()
    }

    fn write_interface(&self, writer: &mut XmlWriter) -> io::Result<()> {
        let flags: &[&str] = match self.version {
            Version::Fmi2 => &["canGetAndSetFMUstate", "canNotUseMemoryManagementFunctions"],
            Version::Fmi3 => &["canGetAndSetFMUState"],
        };
        let mut attributes = vec![
            ("modelIdentifier", self.name),
            ("canHandleVariableCommunicationStepSize", "true"),
        ];
        attributes.extend(flags.iter().map(|&flag| (flag, "true")));
        if self.version == Version::Fmi3 {
            return write_leaf(writer, "CoSimulation", &attributes);
        }
        write_parent(writer, "CoSimulation", &attributes, |writer| {
            write_parent(writer, "SourceFiles", &[], |writer| {
                write_leaf(writer, "File", &[("name", SOURCE_FILE)])
            })
        })
    }

    fn write_variable(
        &self,
        writer: &mut XmlWriter,
        reference: usize,
        variable: &Variable,
    ) -> io::Result<()> {
        let (reference, type_name) = (
            reference.to_string(),
            variable.value_type.format_name(self.version),
        );
        let variability = match variable.causality {
            "output" => "discrete",
            _ => "continuous",
        };
        let mut attributes = vec![
            ("name", variable.name.as_str()),
            ("valueReference", &reference),
            ("causality", variable.causality),
            ("variability", variability),
        ];
        attributes.extend((variable.description.as_deref()).map(|text| ("description", text)));
        let start = variable.start.as_deref().map(|start| ("start", start));
        match self.version {
            Version::Fmi2 => write_parent(writer, "ScalarVariable", &attributes, |writer| {
                write_leaf(writer, &type_name, start.as_slice())
            }),
            Version::Fmi3 => write_leaf(
                writer,
                &type_name,
                &[&attributes, start.as_slice()].concat(),
            ),
        }
    }

    /// Each output is computed, also in the initialization mode, and may depend on every input.
    fn write_structure(&self, writer: &mut XmlWriter) -> io::Result<()> {
        let write_outputs = |writer: &mut XmlWriter, element: &str, key: &str, first: usize| {
            ((first..).zip(&self.variables))
                .filter(|(_, variable)| variable.causality == "output")
                .try_for_each(|(number, _)| {
                    write_leaf(writer, element, &[(key, &number.to_string())])
                })
        };
        for element in ["Output", "InitialUnknown"] {
            match self.version {
                Version::Fmi2 => write_parent(writer, &format!("{element}s"), &[], |writer| {
                    write_outputs(writer, "Unknown", "index", 1)
                })?,
                Version::Fmi3 => write_outputs(writer, element, "valueReference", 0)?,
            }
        }
        Ok(())
    }
}

/// The inputs, and then the outputs; or a flag for each action, the action's index and its values.
fn list_variables(policy: &Policy) -> Vec<Variable> {
    let interface = &policy.interface;
    // Ranges are not `min` and `max`, which a simulation tool would enforce.
    let describe_range = |range: Range| format!("In {range}");
    let inputs = interface.inputs.iter().map(|input| Variable {
        name: input.name.clone(),
        value_type: ValueType::Float64,
        causality: "input",
        description: input.range.map(describe_range),
        start: Some("0".to_owned()),
    });
    let mut variables: Vec<Variable> = inputs.collect();
    let create_flags = |names: &[String], meaning: &str| -> Vec<Variable> {
        let description = format!("Whether this action is {meaning}");
        (names.iter())
            .map(|name| Variable::new_output(name, ValueType::Boolean, description.clone()))
            .collect()
    };
    match &interface.controls {
        Controls::Outputs(outputs) => variables.extend(outputs.iter().map(|output| {
            Variable::new_output(
                &output.name,
                ValueType::Float64,
                describe_range(output.range),
            )
        })),
        Controls::Allowed(names) => variables.extend(create_flags(names, "allowed")),
        Controls::Actions(names) => {
            variables.extend(create_flags(names, "chosen"));
            let description = format!("The index, from 0, among {}", names.join(", "));
            variables.push(Variable::new_output(
                "action",
                ValueType::Int32,
                description,
            ));
            let count = (interface.effective_action_values()).map_or(0, |values| values[0].len());
            variables.extend((1..=count).map(|number| {
                let name = match count {
                    1 => "action_value".to_owned(),
                    _ => format!("action_value[{number}]"),
                };
                Variable::new_output(
                    &name,
                    ValueType::Int32,
                    "What the plant receives".to_owned(),
                )
            }));
        }
    }
    variables
}

fn write_leaf(writer: &mut XmlWriter, name: &str, attributes: &[(&str, &str)]) -> io::Result<()> {
    let element = writer
        .create_element(name)
        .with_attributes(attributes.iter().copied());
    element.write_empty().map(drop)
}

fn write_parent(
    writer: &mut XmlWriter,
    name: &str,
    attributes: &[(&str, &str)],
    write_children: impl FnOnce(&mut XmlWriter) -> io::Result<()>,
) -> io::Result<()> {
    let element = writer
        .create_element(name)
        .with_attributes(attributes.iter().copied());
    element.write_inner_content(write_children).map(drop)
}

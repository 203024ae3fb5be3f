//! Register allocation: nodes become a tape.

use super::instruction::{Instruction, Opcode, Tape};
use super::select::{Kind, Node, fuse_chains};
use crate::{Builder, Value};

/// What a tape reads and writes.
#[derive(Default)]
pub(super) struct Signature {
    /// The values in the first registers, in order.
    pub arguments: Vec<Value>,
    /// The arguments that the tape overwrites, each with its new value.
    pub updates: Vec<(Value, Value)>,
    /// The delay lines that it appends to, each with its input.
    pub records: Vec<(u32, Value)>,
    /// The values that can be read after it has run.
    pub results: Vec<Value>,
}

/// Compiles `nodes`, which is indexed by value. A source without a node is an argument or a constant.
pub(super) fn allocate_registers(
    builder: &Builder,
    mut nodes: Vec<Option<Node>>,
    mut signature: Signature,
) -> Tape {
    let roots: Vec<Value> = (signature.updates.iter().map(|update| update.1))
        .chain(signature.records.iter().map(|record| record.1))
        .chain(signature.results.iter().copied())
        .collect();
    fuse_chains(&mut nodes, &roots);
    let mut order: Vec<usize> = (0..nodes.len())
        .filter(|&index| nodes[index].is_some())
        .collect();

    // An argument that is overwritten cannot serve as a root, so a copy of it does.
    let mut is_overwritten = vec![false; nodes.len()];
    for (argument, _) in &signature.updates {
        is_overwritten[argument.index()] = true;
    }
    let mut push_copy = |nodes: &mut Vec<Option<Node>>, value: &mut Value, is_early: bool| {
        if is_overwritten[value.index()] {
            let (kind, sources) = (Kind::Plain(Opcode::Copy), vec![*value]);
            *value = Value(nodes.len() as u32);
            order.insert(if is_early { 0 } else { order.len() }, nodes.len());
            nodes.push(Some(Node { kind, sources }));
        }
    };
    for result in &mut signature.results {
        push_copy(&mut nodes, result, true);
    }
    for (_, next) in &mut signature.updates {
        push_copy(&mut nodes, next, false);
    }

    let mut allocator = Allocator::new(builder, &nodes, &order, &signature);
    for &(line, input) in &signature.records {
        if nodes[input.index()].is_none() {
            allocator.emit_record(line, input);
        }
    }
    let mut lines = vec![Vec::new(); nodes.len()];
    for &(line, input) in &signature.records {
        lines[input.index()].push(line);
    }
    for (position, &index) in order.iter().enumerate() {
        let node = nodes[index].as_ref().expect("`order` lists only nodes");
        allocator.emit_node(position, Value(index as u32), node);
        for &line in &lines[index] {
            allocator.emit_record(line, Value(index as u32));
        }
    }
    allocator.finish(&signature)
}

struct Allocator<'a> {
    builder: &'a Builder,
    tape: Tape,
    /// For each value, its register.
    registers: Vec<Option<u32>>,
    /// For each value, the position of its last reader among the nodes.
    last_reads: Vec<usize>,
    /// For each value, whether its register must not be reused.
    is_pinned: Vec<bool>,
    /// For each value, an argument that it replaces.
    replaced_arguments: Vec<Option<Value>>,
    free_registers: Vec<u32>,
}

impl<'a> Allocator<'a> {
    fn new(
        builder: &'a Builder,
        nodes: &[Option<Node>],
        order: &[usize],
        signature: &Signature,
    ) -> Self {
        let mut allocator = Self {
            builder,
            tape: Tape::default(),
            registers: vec![None; nodes.len()],
            last_reads: vec![0; nodes.len()],
            is_pinned: nodes.iter().map(Option::is_none).collect(),
            replaced_arguments: vec![None; nodes.len()],
            free_registers: Vec::new(),
        };
        for argument in &signature.arguments {
            allocator.registers[argument.index()] = Some(allocator.add_register());
        }
        for (position, &index) in order.iter().enumerate() {
            for source in nodes[index].iter().flat_map(|node| &node.sources) {
                allocator.last_reads[source.index()] = position;
            }
        }
        for &(argument, next) in &signature.updates {
            allocator.replaced_arguments[next.index()] = Some(argument);
            allocator.is_pinned[next.index()] = true;
        }
        for result in &signature.results {
            allocator.is_pinned[result.index()] = true;
        }
        allocator
    }

    fn add_register(&mut self) -> u32 {
        self.tape.register_count += 1;
        self.tape.register_count as u32 - 1
    }

    /// The register of `value`. A constant gets its own on first use.
    fn resolve_register(&mut self, value: Value) -> u32 {
        self.registers[value.index()].unwrap_or_else(|| {
            let number = self
                .builder
                .as_constant(value)
                .expect("other sources have a register");
            let register = self.add_register();
            self.tape.constants.push((register, number));
            self.registers[value.index()] = Some(register);
            register
        })
    }

    fn emit(&mut self, opcode: Opcode, destination: u32, sources: [u32; 4]) {
        self.tape.instructions.push(Instruction {
            opcode,
            destination,
            sources,
        });
    }

    fn emit_record(&mut self, line: u32, input: Value) {
        let source = self.resolve_register(input);
        self.emit(Opcode::Record, 0, [source, line, 0, 0]);
    }

    fn emit_node(&mut self, position: usize, value: Value, node: &Node) {
        let mut sources = [0; 4];
        for (register, &source) in sources.iter_mut().zip(&node.sources) {
            *register = self.resolve_register(source);
        }
        for (&register, source) in sources.iter().zip(&node.sources) {
            let index = source.index();
            if self.last_reads[index] == position
                && !std::mem::replace(&mut self.is_pinned[index], true)
            {
                self.free_registers.push(register);
            }
        }
        // A new value overwrites the old one directly if nothing reads that later.
        let destination = self.replaced_arguments[value.index()]
            .filter(|argument| self.last_reads[argument.index()] <= position)
            .and_then(|argument| self.registers[argument.index()])
            .or_else(|| self.free_registers.pop())
            .unwrap_or_else(|| self.add_register());
        self.registers[value.index()] = Some(destination);
        let opcode = match &node.kind {
            Kind::Chain(links) => Opcode::from_links(links).expect("fusion checks each chain"),
            Kind::Plain(opcode) => *opcode,
            Kind::Call(call) => {
                sources[3] = self.tape.calls.len() as u32;
                self.tape.calls.push(*call);
                Opcode::Call
            }
        };
        self.emit(opcode, destination, sources);
    }

    fn finish(mut self, signature: &Signature) -> Tape {
        for &(argument, next) in &signature.updates {
            let (destination, source) =
                (self.resolve_register(argument), self.resolve_register(next));
            if destination != source {
                self.emit(Opcode::Copy, destination, [source, 0, 0, 0]);
            }
        }
        for &result in &signature.results {
            let register = self.resolve_register(result);
            self.tape.results.push(register);
        }
        self.tape
    }
}

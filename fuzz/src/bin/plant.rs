//! The text of a `.plant` file.
#![no_main]

use std::sync::Arc;

use treeforge::equations::{Episode, Machine, PlantFile, PlantTemplate, Program};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = PlantTemplate::parse(text, "plant");
    let Ok(plant) = PlantFile::parse(text, "plant") else {
        return;
    };
    assert_eq!(plant.emit_rust().is_ok(), plant.model.is_none());
    let program = Program::new(Arc::new(plant.equations), &[]);
    let (mut machine, mut episode) = (Machine::new(&program), Episode::new(program.equations(), 0));
    for step in 0..8 {
        let controls = vec![(step % 2) as f32; program.equations().control_count];
        for (row, &value) in machine.controls().iter_mut().zip(&controls) {
            row.0[0] = value;
        }
        machine.step();
        let (actual, expected) = (machine.reward().0[0], episode.step(&controls).reward);
        assert!(actual.to_bits() == expected.to_bits() || actual.is_nan() && expected.is_nan());
    }
});

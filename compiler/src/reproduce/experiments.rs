//! Custode and Iacca's experiments, and the figures that they publish for them.

use treeforge_search::Grammar::{self, Oblique, Orthogonal};

use super::Part;

/// The runs behind each of the paper's figures.
pub(super) const PUBLISHED_RUNS: usize = 10;

pub(super) struct Experiment {
    pub part: Part,
    pub plant: &'static str,
    /// The mean return from which a run counts as solved.
    pub solved: Option<f64>,
    /// One for each grammar that the paper tries.
    pub published: &'static [Published],
    pub quick: QuickSettings,
    /// The standard deviations of sensor noise to try, and what the paper says of them.
    pub noise: Option<(&'static [f32], &'static str)>,
    /// Why some published figures cannot be met.
    pub notes: &'static [&'static str],
}

/// From the paper's Tables 1, 3, 4, 5 and 7.
pub(super) struct Published {
    pub grammar: Grammar,
    /// The mean and the standard deviation of the runs' test scores.
    pub over_runs: Option<(f64, f64)>,
    pub solved: Option<usize>,
    /// The best run's score and complexity.
    pub best: (f64, f64),
}

/// How the quick form saves time.
pub(super) struct QuickSettings {
    pub runs: u8,
    /// The steps after which the paper's method is stopped.
    pub paper_budget: Option<u64>,
    /// The default search gets its usual budget divided by this.
    pub default_divisor: u64,
}

pub(super) const CART_POLE: Experiment = Experiment {
    part: Part::CartPole,
    plant: "CartPole-v1",
    solved: Some(475.0),
    published: &[
        Published {
            grammar: Orthogonal,
            over_runs: Some((497.34, 5.19)),
            solved: Some(10),
            best: (500.0, 35.6),
        },
        Published {
            grammar: Oblique,
            over_runs: Some((495.66, 12.27)),
            solved: Some(9),
            best: (500.0, 24.1),
        },
    ],
    quick: QuickSettings {
        runs: 10,
        paper_budget: None,
        default_divisor: 1,
    },
    noise: Some((
        &[0.0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2],
        "its orthogonal tree withstands a deviation of twice its grid's step, and its oblique tree about 0.05",
    )),
    notes: &[],
};

pub(super) const MOUNTAIN_CAR: Experiment = Experiment {
    part: Part::MountainCar,
    plant: "MountainCar-v0",
    solved: Some(-110.0),
    published: &[
        Published {
            grammar: Orthogonal,
            over_runs: Some((-108.16, 6.2)),
            solved: Some(7),
            best: (-101.72, 106.8),
        },
        Published {
            grammar: Oblique,
            over_runs: Some((-110.31, 4.39)),
            solved: Some(5),
            best: (-106.02, 46.8),
        },
    ],
    quick: QuickSettings {
        runs: 4,
        paper_budget: None,
        default_divisor: 3,
    },
    noise: Some((
        &[0.0, 0.001, 0.002, 0.005, 0.01, 0.02],
        "neither of its trees is robust, and the orthogonal one suffers below 0.005",
    )),
    notes: &[
        "The paper's method trains on ten fixed starts, which are not the authors' ten, and its winners fit those starts.",
        "The paper's M for its oblique tree is 2.9 a test above what its formula gives, probably for the normalisation. \
         The formula gives 41.0.",
    ],
};

pub(super) const LUNAR_LANDER: Experiment = Experiment {
    part: Part::LunarLander,
    plant: "LunarLander-v3",
    solved: Some(200.0),
    published: &[Published {
        grammar: Oblique,
        over_runs: Some((213.09, 18.73)),
        solved: Some(10),
        best: (272.14, 118.9),
    }],
    quick: QuickSettings {
        runs: 1,
        paper_budget: Some(50_000_000),
        default_divisor: 8,
    },
    noise: None,
    notes: &[
        "The paper uses version 2 of this plant. Its mean of 213.09 is probably a misprint: ten runs above 200, one of \
         them at 272.14, cannot have both that mean and that deviation.",
        "The paper's M counts printed text, in which a positive weight is 0.7 cheaper. Its formula gives 125.2.",
    ],
};

pub(super) const PANDEMIC: Experiment = Experiment {
    part: Part::Pandemic,
    plant: "Pandemic",
    solved: None,
    published: &[Published {
        grammar: Orthogonal,
        over_runs: None,
        solved: None,
        best: (-2.37, 71.2),
    }],
    quick: QuickSettings {
        runs: 1,
        paper_budget: Some(100_000),
        default_divisor: 10,
    },
    noise: None,
    notes: &[
        "The paper gives this task's grammar, but not its settings for evolution and learning; those used here are assumed.",
    ],
};

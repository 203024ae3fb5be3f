"""CPU time and peak memory of a pandemic episode, in towns of 1,000 and of 10,000 people.

Needs `cargo build --release --example pandemic_episodes`, and GNU time.
"""

from common import ROOT, print_header, print_row, time_command

PROGRAM = ROOT / "target/release/examples/pandemic_episodes"

print_header(
    "People", "Stage", "CPU time per episode", "Days with a case", "Time per person and such a day", "Peak memory"
)
for thousands, towns in [(1, 200), (10, 20)]:
    for stage in [0, 3]:
        run = time_command(PROGRAM, thousands, stage, towns)
        seconds, days = run.cpu_seconds / towns, float(run.output)
        time_per_person_day = f"{seconds / days / thousands * 1e6:.0f} ns"
        print_row(
            f"{1000 * thousands:,}",
            stage,
            f"{1000 * seconds:.1f} ms",
            f"{days:.0f}",
            time_per_person_day,
            f"{run.megabytes:.1f} MB",
        )

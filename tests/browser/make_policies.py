"""Writes policies of edge-case shapes into the current directory."""

import random
from pathlib import Path

random.seed(1)
CAR = "env MountainCar-v0\ninputs x, v\nactions left, coast, right\n"


def cells(depth: int, box: dict[str, tuple[float, float]]) -> str:
    """A full tree that halves the box in turn, and mostly pushes the way that the car moves."""
    if depth == 0:
        return random.choice(["coast"] + 7 * ["left" if box["v"][0] < 0 else "right"])
    name = "xv"[depth % 2]
    low, high = box[name]
    middle = round((low + high) / 2, 4)
    yes, no = (cells(depth - 1, box | {name: part}) for part in [(low, middle), (middle, high)])
    return f"if {name} < {middle} {{ {yes} }} else {{ {no} }}"


TRACK = {"x": (-1.2, 0.6), "v": (-0.07, 0.07)}
LONG = "a_name_that_goes_on_" * 5
POLICIES = {
    "one-leaf": CAR + "right",
    "64-leaves": CAR + cells(6, TRACK),
    "8192-leaves": CAR + cells(13, TRACK),
    "continuous": "env Pendulum-v1\ninputs cos, sin, omega\noutputs torque in [-2, 2]\n"
    "if cos > 0.8 { torque = -10*sin - 2*omega } else { torque = 0.1 + 0.5*omega }",
    "shield": "inputs p in [0, 1]\nallowed listen, open\n"
    "if p < 0.1 { } else if p < 0.85 { listen } else if p < 0.95 { listen, open } else { open }",
    "stateful": CAR + "let delta = diff(x)\nlet rate = lowpass(delta, 0.7)\n"
    "let dwell = dwell_steps() in [0, 10]\n"
    "if rate > 0 { right } else if dwell < 2 { coast } else { left }",
    "long-names": f"env MountainCar-v0\ninputs {LONG}, {LONG[:-1]}\nactions {LONG}, b, c\n"
    f"if 1e-9*{LONG} - 3e30*{LONG[:-1]} > 0 {{ {LONG} }} else {{ c }}",
    '<script>alert("\'&")<': '# </pre><script>alert(1)</script>\nenv "><script>alert(2)</script>\n'
    "inputs x\nactions a, b\nif x < 0 { a } else { b }",
}

for name, text in POLICIES.items():
    Path(f"{name}.policy").write_text(text)

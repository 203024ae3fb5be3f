"""Prints a policy with the most nodes that a tree may have: a grid of 128 by 128 cells."""


def cells(xs, ys):
    if len(xs) == len(ys) == 1:
        return "pqr"[(xs[0] + ys[0]) % 3]
    if len(xs) >= len(ys):
        half = len(xs) // 2
        return f"if x < {xs[half] / 64 - 1} {{ {cells(xs[:half], ys)} }} else {{ {cells(xs[half:], ys)} }}"
    half = len(ys) // 2
    return f"if y >= {ys[half] / 64 - 1} {{ {cells(xs, ys[half:])} }} else {{ {cells(xs, ys[:half])} }}"


print("inputs x in [-1, 1], y in [-1, 1]\nactions p, q, r")
print(cells(range(128), range(128)))

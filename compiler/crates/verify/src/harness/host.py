"""Reads the file `rows` and writes the results to the file `answers`, in CPython or MicroPython.

The arguments count the inputs, the words of a decision and the floats of a row.
"""

import struct
import sys

policy = __import__("policy")
input_count, width, row_length = map(int, sys.argv[1:])
rejection = bytes(4 + 4 * width)
# The leading arguments of the plain and of the checked entry: a state, or nothing.
plain: list[object] = []
checked: list[object] = []


def pack_decision(decision: "int | list[float]") -> bytes:
    return struct.pack("<I", decision) if isinstance(decision, int) else struct.pack(f"<{width}f", *decision)


with open("rows", "rb") as rows, open("answers", "wb") as answers:
    answers.write(struct.pack("<Q", policy.FINGERPRINT))
    while packed_row := rows.read(4 * row_length):
        row = struct.unpack(f"<{row_length}f", packed_row)
        command = int(row[input_count]) if row_length > input_count else 0
        if command & 1:
            plain, checked = [policy.State()], [policy.State()]
        if command & 2:
            for state in plain + checked:
                policy.State.set_outputs(state, row[-width:] if hasattr(policy, "OUTPUTS") else int(row[-1]))
        answers.write(pack_decision(policy.decide(*plain, row[:input_count])))
        try:
            answers.write(pack_decision(1) + pack_decision(policy.decide_checked(*checked, row[:input_count])))
        except ValueError:
            answers.write(rejection)

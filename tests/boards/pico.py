"""Runs main.py of the working directory in MicroPython's Unix port, with simulated pins and a simulated clock.

Each line of standard input holds the counts of GP26 and GP27 for one second. Each write to GP15 prints its count.
"""

import sys
import time

counts = {}


class Machine:
    Pin = int

    class ADC:
        def __init__(self, pin):
            self.pin = pin

        def read_u16(self):
            return counts[self.pin]

    class PWM:
        def __init__(self, pin, *, freq, duty_u16):
            assert (pin, duty_u16) == (15, 0)

        def duty_u16(self, count):
            assert isinstance(count, int)
            Time.advance(7)
            print("pwm", count)


class Time:
    ticks_add, ticks_diff = staticmethod(time.ticks_add), staticmethod(time.ticks_diff)
    # It wraps around after a few periods.
    start = time.ticks_add(0, -4500)
    elapsed = 0

    @staticmethod
    def advance(milliseconds):
        Time.elapsed += milliseconds

    @staticmethod
    def ticks_ms():
        return time.ticks_add(Time.start, Time.elapsed)

    @staticmethod
    def sleep_ms(milliseconds):
        Time.advance(milliseconds)
        assert Time.elapsed % 1000 == 0, "the period drifts"
        line = sys.stdin.readline()
        if not line:
            sys.exit()
        counts[26], counts[27] = map(int, line.split())


sys.modules.update(machine=Machine, time=Time)
sys.path.insert(0, "")
__import__("main")

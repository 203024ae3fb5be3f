"""A heater's controller in MicroPython, with the pins of a Raspberry Pi Pico.

README.md in this directory has the command that emits hotend.py.
"""

from time import sleep_ms, ticks_add, ticks_diff, ticks_ms  # type: ignore[attr-defined]

import hotend
from machine import ADC, PWM, Pin

FULL_SCALE = 65535
# An open or a shorted sensor reads outside this range, in °C.
MIN_TEMPERATURE, MAX_TEMPERATURE = 5, 320


def run_control_loop(heater: PWM) -> None:
    """Decides once a period, until an exception."""
    thermometer, potentiometer = ADC(Pin(26)), ADC(Pin(27))
    state = hotend.State()
    deadline = ticks_ms()
    while True:
        # Adding the period keeps one late step from delaying all later ones.
        deadline = ticks_add(deadline, round(1000 * hotend.PERIOD))
        sleep_ms(max(0, ticks_diff(deadline, ticks_ms())))
        temperature = 330 * thermometer.read_u16() / FULL_SCALE  # 10 mV per °C, of 3.3 V
        setpoint = 180 + 60 * potentiometer.read_u16() / FULL_SCALE
        if MIN_TEMPERATURE <= temperature <= MAX_TEMPERATURE:
            [duty] = hotend.decide(state, [temperature, setpoint])
        else:
            duty, state = 0.0, hotend.State()
        heater.duty_u16(round(duty * FULL_SCALE))


heater = PWM(Pin(15), freq=1000, duty_u16=0)
try:
    run_control_loop(heater)
finally:
    # The PWM hardware outlives the program, so Ctrl-C or an error must not leave the heater on.
    heater.duty_u16(0)

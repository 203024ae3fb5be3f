// A heater's controller that takes ADC counts and gives PWM counts, with no floating point.
// README.md in the parent directory has the command that emits hotend.h.
#include "hotend.h"

#ifdef __AVR__
#include <avr/sleep.h>
#endif

const uint8_t TEMPERATURE_PIN = A0;  // 10 mV per °C
const uint8_t SETPOINT_PIN = A1;     // a potentiometer
const uint8_t HEATER_PIN = 9;

// An open or a shorted sensor reads outside these counts, which are 5 °C and 400 °C.
const int MIN_TEMPERATURE_COUNT = 10;
const int MAX_TEMPERATURE_COUNT = 819;

const unsigned long PERIOD_MICROS = (unsigned long)(HOTEND_PERIOD * 1e6f + 0.5f);

static hotend_state state;
static unsigned long period_start;

static void wait_for_tick() {
  while (micros() - period_start < PERIOD_MICROS) {
#ifdef __AVR__
    sleep_mode();  // Idle, until the timer's interrupt in at most 1 ms. Remove it for short periods.
#endif
  }
  // Adding the period keeps one late step from delaying all later ones.
  period_start += PERIOD_MICROS;
}

void setup() {
  analogWrite(HEATER_PIN, 0);
  hotend_reset(&state);
  period_start = micros();
}

void loop() {
  int16_t inputs[HOTEND_INPUTS], outputs[HOTEND_OUTPUTS];
  wait_for_tick();
  const int temperature = analogRead(TEMPERATURE_PIN);
  if (temperature < MIN_TEMPERATURE_COUNT || temperature > MAX_TEMPERATURE_COUNT) {
    analogWrite(HEATER_PIN, 0);
    hotend_reset(&state);
    return;
  }
  inputs[HOTEND_INPUT_TEMP] = temperature;
  inputs[HOTEND_INPUT_SETPOINT] = analogRead(SETPOINT_PIN);
  hotend_decide(&state, inputs, outputs);
  analogWrite(HEATER_PIN, outputs[HOTEND_OUTPUT_DUTY]);
}

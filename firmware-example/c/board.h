/* What the control loop needs from a board. */
#ifndef BOARD_H
#define BOARD_H

/* Starts the peripherals, with the heater off, and a timer with this period. */
void board_initialize(float period_seconds);
/* Returns at the start of the next period. */
void board_wait_for_tick(void);
/* In °C; NaN if the sensor has failed. */
float board_read_temperature(void);
/* In °C. */
float board_read_setpoint(void);
/* The duty is from 0 to 1. */
void board_set_heater(float duty);

#endif

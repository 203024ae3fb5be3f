/* The control loop. It is the same on any board. */
#include "board.h"
#include "hotend.h"

int main(void) {
    hotend_state state;
    hotend_reset(&state);
    board_initialize(HOTEND_PERIOD);
    for (;;) {
        float inputs[HOTEND_INPUTS], outputs[HOTEND_OUTPUTS];
        board_wait_for_tick();
        inputs[HOTEND_INPUT_TEMP] = board_read_temperature();
        inputs[HOTEND_INPUT_SETPOINT] = board_read_setpoint();
        if (hotend_decide_checked(&state, inputs, outputs)) {
            board_set_heater(outputs[HOTEND_OUTPUT_DUTY]);
        } else {
            /* After a gap in the readings, the stored ones would give a false rate of change. */
            board_set_heater(0.0f);
            hotend_reset(&state);
        }
    }
}

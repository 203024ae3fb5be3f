/* board.h and the start-up code for QEMU's Cortex-M4F, with a simulated heater.
 *
 * The timer is real. Each period prints the temperature, the set point and the duty, times 1000. */
#include <stdint.h>

#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL REGISTER(0xe000e010)
#define SYSTICK_RELOAD REGISTER(0xe000e014)
#define COPROCESSOR_ACCESS REGISTER(0xe000ed88)

enum { CLOCK_HERTZ = 25000000, TICKS_PER_SECOND = 10 };
enum { STEP_COUNT = 300, FIRST_FAULTY_STEP = 150, FAULTY_STEP_COUNT = 3 };

static volatile uint32_t tick_count;
static uint32_t ticks_per_period, deadline, step;
static float period, block = 22.0f, sensor = 22.0f;

/* An operation of Arm's semihosting interface, which QEMU serves. */
static void call_host(uint32_t operation, uintptr_t argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0), "+r"(r1) : : "memory");
}

static void stop(int has_succeeded) {
    enum { EXIT = 0x18, APPLICATION_EXIT = 0x20026, RUN_TIME_ERROR = 0x20023 };
    for (;;) {
        call_host(EXIT, has_succeeded ? APPLICATION_EXIT : RUN_TIME_ERROR);
    }
}

/* Prints nothing but the separator for NaN. */
static void print_thousandths(float value, char separator) {
    enum { WRITE_STRING = 0x04 };
    char text[12], *start = &text[sizeof text - 2];
    start[0] = separator;
    start[1] = '\0';
    if (value >= 0.0f) {
        uint32_t digits = (uint32_t)(1000.0f * value + 0.5f);
        do {
            *--start = (char)('0' + digits % 10);
        } while (digits /= 10);
    }
    call_host(WRITE_STRING, (uintptr_t)start);
}

void board_initialize(float period_seconds) {
    period = period_seconds;
    ticks_per_period = (uint32_t)(period_seconds * TICKS_PER_SECOND + 0.5f);
    SYSTICK_RELOAD = CLOCK_HERTZ / TICKS_PER_SECOND - 1;
    SYSTICK_CONTROL = 7; /* enabled, with its interrupt, on the core's clock */
}

void board_wait_for_tick(void) {
    deadline += ticks_per_period;
    while ((int32_t)(tick_count - deadline) < 0) {
        __asm__ volatile("wfi");
    }
}

/* A thermocouple converter with steps of 0.25 °C, whose wire is open for a few seconds. */
float board_read_temperature(void) {
    const int is_open = step - FIRST_FAULTY_STEP < FAULTY_STEP_COUNT;
    return is_open ? __builtin_nanf("") : 0.25f * (float)(int32_t)(4.0f * sensor);
}

float board_read_setpoint(void) {
    return 210.0f;
}

void board_set_heater(float duty) {
    print_thousandths(board_read_temperature(), ',');
    print_thousandths(board_read_setpoint(), ',');
    print_thousandths(duty, '\n');
    block += period * (330.0f * duty + 22.0f - block) / 110.0f;
    sensor += period * (block - sensor) / 6.0f;
    if (++step == STEP_COUNT) {
        stop(1);
    }
}

extern uint32_t data_source[], data_start[], data_end[], bss_end[], stack_top[];
int main(void);
void handle_reset(void);

void handle_reset(void) {
    COPROCESSOR_ACCESS = 0xf00000; /* turns the FPU on */
    __asm__ volatile("dsb\n isb");
    for (volatile uint32_t *word = data_start; word < bss_end; word++) {
        *word = word < data_end ? data_source[word - data_start] : 0;
    }
    main();
}

static void handle_fault(void) {
    stop(0);
}

static void handle_tick(void) {
    tick_count++;
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[15])(void);
} vectors = {stack_top, {handle_reset, handle_fault, handle_fault, [14] = handle_tick}};

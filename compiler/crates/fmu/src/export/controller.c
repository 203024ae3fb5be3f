#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "policy.h"

#if defined(_WIN32)
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif

/* The value references count the inputs, then the outputs, and in FMI 3 then the time. */
#if defined(POLICY_OUTPUTS)
#define REAL_COUNT (POLICY_INPUTS + POLICY_OUTPUTS)
#define BOOLEAN_COUNT 0
#define INTEGER_COUNT 0
#else
#define REAL_COUNT POLICY_INPUTS
#define BOOLEAN_COUNT POLICY_ACTIONS
#define INTEGER_COUNT (IS_SHIELD ? 0 : 1 + ACTION_VALUE_COUNT)
#endif
#define FIRST_INTEGER (REAL_COUNT + BOOLEAN_COUNT)
#define TIME_REFERENCE (FIRST_INTEGER + INTEGER_COUNT)

typedef enum { REAL, BOOLEAN, INTEGER } value_type;

/* All that a simulation changes, and so also the FMU state. */
typedef struct {
    double values[TIME_REFERENCE + 1];
    /* The seconds until the next decision. */
    double remaining_time;
    /* Whether an input has been set since the outputs were computed. */
    bool is_stale;
#if IS_STATEFUL
    policy_state policy;
#endif
} controller;

static void reset_controller(controller *self) {
    memset(self, 0, sizeof *self);
    self->is_stale = true;
#if IS_STATEFUL
    policy_reset(&self->policy);
#endif
}

#if IS_STATEFUL
#define DECIDE(...) policy_decide(&self->policy, __VA_ARGS__)
#else
#define DECIDE(...) policy_decide(__VA_ARGS__)
#endif

static void compute_decision(controller *self) {
    double *results = self->values + POLICY_INPUTS;
    float quantities[POLICY_INPUTS];
    for (int index = 0; index < POLICY_INPUTS; index++) {
        quantities[index] = (float)self->values[index];
    }
#if IS_FIXED_POINT
    int16_t inputs[POLICY_INPUTS];
    policy_quantize(quantities, inputs);
#else
    const float *inputs = quantities;
#endif
#if defined(POLICY_OUTPUTS)
    float outputs[POLICY_OUTPUTS];
#if IS_FIXED_POINT
    int16_t integers[POLICY_OUTPUTS];
    DECIDE(inputs, integers);
    policy_dequantize(integers, outputs);
#else
    DECIDE(inputs, outputs);
#endif
    for (int index = 0; index < POLICY_OUTPUTS; index++) {
        results[index] = (double)outputs[index];
    }
#elif IS_SHIELD
    const uint32_t allowed = DECIDE(inputs);
    for (int index = 0; index < POLICY_ACTIONS; index++) {
        results[index] = allowed >> index & 1;
    }
#else
    const int action = DECIDE(inputs);
    for (int index = 0; index < POLICY_ACTIONS; index++) {
        results[index] = index == action;
    }
    results[POLICY_ACTIONS] = action;
#if ACTION_VALUE_COUNT > 0
    const int32_t *action_values = (const int32_t *)&POLICY_ACTION_VALUES[action];
    for (int index = 0; index < ACTION_VALUE_COUNT; index++) {
        results[POLICY_ACTIONS + 1 + index] = action_values[index];
    }
#endif
#endif
    self->is_stale = false;
}

/* Decides at each multiple of the period within the step, or once if there is no period. */
static bool advance_controller(controller *self, double time, double step_size) {
    if (!(step_size >= 0 && (PERIOD == 0 || step_size <= 1e9 * PERIOD))) {
        return false;
    }
    self->values[TIME_REFERENCE] = time + step_size;
    if (step_size == 0) {
        return true;
    }
    if (PERIOD == 0) {
        compute_decision(self);
        return true;
    }
    /* The importer's times are rounded, so a decision this near the end of the step is at its end. */
    const double tolerance = 1e-3 * (step_size < PERIOD ? step_size : PERIOD);
    while (self->remaining_time < step_size - tolerance) {
        compute_decision(self);
        self->remaining_time += PERIOD;
    }
    self->remaining_time -= step_size;
    if (self->remaining_time < tolerance) {
        self->remaining_time = 0;
    }
    return true;
}

/* Gives the variable `reference`, or NULL if there is none of that type. If a decision is due and
 * an input has changed, the outputs show that decision before the step commits it. */
static const double *get_value(controller *self, value_type type, uint32_t reference) {
    const bool is_real = reference < REAL_COUNT || reference == TIME_REFERENCE;
    const value_type actual_type = is_real ? REAL : reference < FIRST_INTEGER ? BOOLEAN : INTEGER;
    if (reference > TIME_REFERENCE || actual_type != type) {
        return NULL;
    }
    if (self->is_stale && self->remaining_time == 0) {
        controller preview = *self;
        compute_decision(&preview);
        memcpy(self->values, preview.values, sizeof self->values);
        self->is_stale = false;
    }
    return &self->values[reference];
}

static bool set_input(controller *self, uint32_t reference, double value) {
    if (reference >= POLICY_INPUTS) {
        return false;
    }
    self->values[reference] = value;
    self->is_stale = true;
    return true;
}

/* Copies the controller to `*state`, which it allocates if that is NULL. */
static bool save_state(const controller *self, void **state) {
    if (*state == NULL && (*state = malloc(sizeof *self)) == NULL) {
        return false;
    }
    memcpy(*state, self, sizeof *self);
    return true;
}

static void free_state(void **state) {
    if (state != NULL) {
        free(*state);
        *state = NULL;
    }
}

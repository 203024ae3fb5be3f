/* Wraps an emitted header. On this machine it is the whole program: it answers the file `rows` in
 * the file `answers`. On AVR, simavr.c supplies those files. On another device, device.rs calls it. */
#include "policy.h"

#if IS_FIXED
typedef int16_t value;
#else
typedef float value;
#endif

/* A decision is a word or a row of outputs. */
typedef struct {
    uint32_t word;
    value outputs[WIDTH];
} decision;

/* The states of the timed, the plain and the checked entry. STATE is an entry's first argument. */
#if IS_STATEFUL
typedef NAMED(state) state_type;
#define STATE(index) &states[index],
#else
typedef int state_type;
#define STATE(index)
#endif

/* The prototypes are for a user's -Wmissing-prototypes. */
uint64_t harnessed_fingerprint(void);
void harnessed_answer(state_type *states, const float *row, value *inputs, uint32_t *answer);

/* What is measured on a device. simavr.c measures the call in harnessed_answer. */
#ifdef __AVR__
__attribute__((noinline, noclone))
#endif
#ifdef KIND_OUTPUTS
void harnessed_decide(const value *inputs, value *outputs, state_type *states);
void harnessed_decide(const value *inputs, value *outputs, state_type *states) {
    (void)states;
    NAMED(decide)(STATE(0) inputs, outputs);
}
#else
uint32_t harnessed_decide(const value *inputs, const value *outputs, state_type *states);
uint32_t harnessed_decide(const value *inputs, const value *outputs, state_type *states) {
    (void)outputs;
    (void)states;
    return (uint32_t)NAMED(decide)(STATE(0) inputs);
}
#endif

#if IS_STATEFUL
/* Runs the command of the row. */
static void prepare_state(state_type *state, const float *row) {
    const int command = (int)row[INPUT_COUNT];
    if (command & 1) {
        NAMED(reset)(state);
    }
    if (command & 2) {
#ifdef KIND_OUTPUTS
        value outputs[WIDTH];
        for (int index = 0; index < WIDTH; index++) {
            outputs[index] = (value)row[INPUT_COUNT + 1 + index];
        }
        NAMED(set_outputs)(state, outputs);
#else
        NAMED(set_outputs)(state, (int)row[INPUT_COUNT + 1]);
#endif
    }
}
#endif

uint64_t harnessed_fingerprint(void) {
    return UPPER(FINGERPRINT);
}

static void write_words(const decision *made, uint32_t *words) {
#ifdef KIND_OUTPUTS
#if IS_FIXED
    float quantities[WIDTH];
    NAMED(dequantize)(made->outputs, quantities);
#else
    const float *quantities = made->outputs;
#endif
    for (int index = 0; index < WIDTH; index++) {
        words[index] = NAMED(bits)(quantities[index]);
    }
#else
    words[0] = made->word;
#endif
}

/* Fills `inputs` from `row`, and `answer`, which holds zeros, from the policy. */
void harnessed_answer(state_type *states, const float *row, value *inputs, uint32_t *answer) {
    decision plain, checked;
#if IS_STATEFUL
    for (int index = 0; index < 3; index++) {
        prepare_state(&states[index], row);
    }
#endif
#if IS_FIXED
    NAMED(quantize)(row, inputs);
#else
    for (int index = 0; index < INPUT_COUNT; index++) {
        inputs[index] = row[index];
    }
#endif
#if defined(KIND_OUTPUTS)
    harnessed_decide(inputs, plain.outputs, states + IS_STATEFUL);
    answer[WIDTH] = (uint32_t)NAMED(decide_checked)(STATE(2) row, checked.outputs);
#elif defined(KIND_ALLOWED)
    plain.word = harnessed_decide(inputs, inputs, states + IS_STATEFUL);
    answer[WIDTH] = (uint32_t)NAMED(decide_checked)(STATE(2) row, &checked.word);
#else
    int action = 0;
    plain.word = harnessed_decide(inputs, inputs, states + IS_STATEFUL);
    answer[WIDTH] = (uint32_t)NAMED(decide_checked)(STATE(2) row, &action);
    checked.word = (uint32_t)action;
#endif
    write_words(&plain, answer);
    if (answer[WIDTH]) {
        write_words(&checked, answer + WIDTH + 1);
    }
}

#if defined(__AVR__) && !defined(PROBE)
#include <avr/io.h>

static void write_bytes(const void *source, unsigned length) {
    for (const uint8_t *byte = source; length > 0; length--) {
        GPIOR0 = *byte++;
    }
}

/* The emulator stops it at the first read past the last row. */
int main(void) {
    const uint64_t fingerprint = harnessed_fingerprint();
    static state_type states[3];
    write_bytes(&fingerprint, sizeof fingerprint);
    for (;;) {
        float row[ROW_LENGTH];
        value inputs[INPUT_COUNT];
        uint32_t answer[2 * WIDTH + 1] = {0};
        for (unsigned index = 0; index < sizeof row; index++) {
            ((uint8_t *)row)[index] = GPIOR0;
        }
        harnessed_answer(states, row, inputs, answer);
        write_bytes(answer, sizeof answer);
    }
}
#elif __STDC_HOSTED__
#include <stdio.h>

int main(void) {
    FILE *rows = fopen("rows", "rb"), *answers = fopen("answers", "wb");
    const uint64_t fingerprint = harnessed_fingerprint();
    static state_type states[3];
    float row[ROW_LENGTH];
    int has_failed;
    if (!rows || !answers) {
        perror("fopen");
        return 1;
    }
    fwrite(&fingerprint, sizeof fingerprint, 1, answers);
    while (fread(row, sizeof row, 1, rows) == 1) {
        value inputs[INPUT_COUNT];
        uint32_t answer[2 * WIDTH + 1] = {0};
        harnessed_answer(states, row, inputs, answer);
        fwrite(answer, sizeof answer, 1, answers);
    }
    fclose(rows);
    has_failed = ferror(answers);
    if (fclose(answers) != 0 || has_failed) {
        perror("answers");
        return 1;
    }
    return 0;
}
#endif

/* A heated block as a co-simulation FMU. Build it with -DFMI_VERSION=2 or 3.
 *
 * It rejects calls in a wrong order, logs only if logging is on, and crashes on a reset. The
 * parameter `fault` selects further misbehaviour, in episodes whose gain exceeds `trigger`. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK, WARNING, DISCARD, ERROR };
enum { INSTANTIATED, INITIALIZING, STEPPING, TERMINATED };
/* The value references. An array takes one value for each element. */
enum {
    DUTY, GAIN, TEMP, SLOPE, WALL, AMBIENT, TRIGGER, FAN, IS_HOT, STAGE, STEP_COUNT, MODE, FAULT,
    LABEL, SENSOR, SIZE, TIME, WEIGHTS, HEAT = WEIGHTS + 4, VALUE_COUNT = HEAT + 2
};
enum {
    NO_FAULT, STEP_ERROR, STEP_CRASH, STEP_HANG, STEP_DISCARD, STEP_TERMINATE, PRINT, STATIC_STATE,
    PROCESS_STATE, FREE_CRASH, MEMORY_LEAK, INSTANCE_LIMIT, ENVIRONMENT_CRASH
};

typedef struct {
    double values[VALUE_COUNT], capacity;
    int phase;
    bool is_logging, is_terminated;
#if FMI_VERSION == 2
    void (*logger)(void *, const char *, int, const char *, const char *, ...);
#else
    void (*logger)(void *, int, const char *, const char *);
#endif
} block;

static int instance_count;

static int report(block *self, int status, const char *text) {
    const char *format = "%s at %.1f s, step %d";
    if (self->is_logging) {
#if FMI_VERSION == 2
        self->logger(NULL, "block", status, "log", format, text, self->values[TIME], (int)self->values[STEP_COUNT]);
#else
        char message[200];
        snprintf(message, sizeof message, format, text, self->values[TIME], (int)self->values[STEP_COUNT]);
        self->logger(NULL, status, "log", message);
#endif
    }
    return status;
}

static int get_fault(const block *self) {
    return self->values[GAIN] > self->values[TRIGGER] ? (int)self->values[FAULT] : NO_FAULT;
}

static block *create_block(const char *token, const char *capacity_path, bool is_logging) {
    block *self = calloc(1, sizeof *self);
    FILE *file = fopen(capacity_path, "r");
    if (file == NULL || fscanf(file, "%lf", &self->capacity) != 1 || strcmp(token, "{block}") != 0) {
        return NULL;
    }
    fclose(file);
    double *values = self->values;
    values[GAIN] = 100;
    values[TEMP] = values[WALL] = values[AMBIENT] = 20;
    values[STAGE] = values[MODE] = values[WEIGHTS] = values[WEIGHTS + 3] = 1;
    values[SIZE] = 2;
    self->is_logging = is_logging;
    instance_count++;
    return self;
}

static void free_block(block *self) {
    if (get_fault(self) == FREE_CRASH) {
        raise(SIGSEGV);
    }
    free(self);
}

static void compute_outputs(block *self) {
    double *values = self->values;
    const double loss = (values[FAN] ? 2 : 1) * values[MODE] * (values[TEMP] - values[AMBIENT]);
    const double power = values[STAGE] * values[GAIN] * values[DUTY];
    values[HEAT] = values[WEIGHTS] * power + values[WEIGHTS + 1] * loss;
    values[HEAT + 1] = values[WEIGHTS + 2] * power + values[WEIGHTS + 3] * loss;
    values[SLOPE] = (values[HEAT] - values[HEAT + 1]) / self->capacity;
    values[SENSOR] = values[TEMP];
    values[IS_HOT] = values[TEMP] > 40;
}

static int change_phase(block *self, int from, int to) {
    if (self->phase != from) {
        return report(self, ERROR, "a call is out of order");
    }
    self->phase = to;
    return OK;
}

static int finish_initialization(block *self) {
    static char *volatile leaked;
    switch (get_fault(self)) {
    case STATIC_STATE:
        self->values[TEMP] += instance_count - 1;
        break;
    case PROCESS_STATE:
        self->values[TEMP] += getenv("BLOCK_HAS_RUN") != NULL;
        setenv("BLOCK_HAS_RUN", "1", 1);
        break;
    case MEMORY_LEAK:
        leaked = memset(malloc(16 << 20), 1, 16 << 20);
        if (instance_count > 30) {
            abort();
        }
        break;
    case INSTANCE_LIMIT:
        if (instance_count > 10) {
            abort();
        }
    }
    compute_outputs(self);
    return change_phase(self, INITIALIZING, STEPPING);
}

static int do_step(block *self, double time, double step_size) {
    double *values = self->values;
    if (self->phase != STEPPING || self->is_terminated || fabs(time - values[TIME]) > 1e-9) {
        return report(self, ERROR, "a step is out of order");
    }
    switch (values[STEP_COUNT] == 5 ? get_fault(self) : NO_FAULT) {
    case STEP_ERROR:
        report(self, ERROR, "the solver diverged");
        report(self, OK, "leaving the step");
        return ERROR;
    case ENVIRONMENT_CRASH:
        if (getenv("BLOCK_CRASHES") == NULL) {
            break;
        }
        /* fall through */
    case STEP_CRASH:
        report(self, OK, "reading the table");
        printf("about to crash\n");
        abort();
    case STEP_HANG:
        printf("waiting in process %d\n", (int)getpid());
        for (;;) {
            pause();
        }
    case STEP_DISCARD:
        return report(self, DISCARD, "the step is too long");
    case STEP_TERMINATE:
        self->is_terminated = true;
        break;
    case PRINT:
        printf("block is running, and read %d\n", getchar());
        fclose(fopen("block.log", "w"));
    }
    compute_outputs(self);
    values[WALL] += step_size * (values[TEMP] - values[WALL]) / 5;
    values[TEMP] += step_size * values[SLOPE];
    values[TIME] = time + step_size;
    values[STEP_COUNT]++;
    compute_outputs(self);
    return OK;
}

static size_t get_length(uint32_t reference) {
    return reference == WEIGHTS ? 4 : reference == HEAT ? 2 : 1;
}

static bool is_settable(const block *self, uint32_t reference) {
    const bool is_input = reference == DUTY || reference == FAN || reference == STAGE;
    if (FMI_VERSION == 2 && is_input && self->phase == INSTANTIATED) {
        return false;
    }
    return is_input || reference == AMBIENT || self->phase < STEPPING;
}

#if FMI_VERSION == 2
#define VALUE_COUNT_PARAMETER
#define HAS_ALL_VALUES(count) true
#else
#define VALUE_COUNT_PARAMETER , size_t value_count
#define HAS_ALL_VALUES(count) (count == value_count)
#endif

/* The getter and the setter of the variables whose references are in `mask`. */
#define ACCESSORS(getter, setter, type, mask)                                                       \
    int getter(block *self, const uint32_t references[], size_t count, type values[] VALUE_COUNT_PARAMETER) { \
        size_t offset = 0;                                                                          \
        for (size_t index = 0; index < count; index++) {                                            \
            if (!((mask) >> references[index] & 1) || self->phase == INSTANTIATED) {                \
                return report(self, ERROR, #getter " has a wrong reference");                       \
            }                                                                                       \
            for (size_t element = 0; element < get_length(references[index]); element++) {          \
                values[offset++] = (type)self->values[references[index] + element];                 \
            }                                                                                       \
        }                                                                                           \
        return HAS_ALL_VALUES(offset) ? OK : ERROR;                                                 \
    }                                                                                               \
    int setter(block *self, const uint32_t references[], size_t count, const type values[] VALUE_COUNT_PARAMETER) { \
        size_t offset = 0;                                                                          \
        for (size_t index = 0; index < count; index++) {                                            \
            if (!((mask) >> references[index] & 1) || !is_settable(self, references[index])) {      \
                return report(self, ERROR, #setter " has a wrong reference");                       \
            }                                                                                       \
            for (size_t element = 0; element < get_length(references[index]); element++) {          \
                self->values[references[index] + element] = (double)values[offset++];               \
            }                                                                                       \
        }                                                                                           \
        return HAS_ALL_VALUES(offset) ? OK : ERROR;                                                 \
    }

#define REALS (((1u << FAN) - 1) | 1u << TIME | 1u << WEIGHTS | 1u << HEAT)
#define BOOLEANS (1u << FAN | 1u << IS_HOT)

#if FMI_VERSION == 2
ACCESSORS(fmi2GetReal, fmi2SetReal, double, REALS)
ACCESSORS(fmi2GetBoolean, fmi2SetBoolean, int, BOOLEANS)
ACCESSORS(fmi2GetInteger, fmi2SetInteger, int, 1u << STAGE | 1u << STEP_COUNT | 1u << MODE | 1u << FAULT)

block *fmi2Instantiate(const char *name, int type, const char *guid, const char *uri, const void *callbacks,
                       int is_visible, int is_logging) {
    char path[4096];
    size_t length = 0;
    if (type != 1 || strncmp(uri, "file:///", 8) != 0 || strchr(uri, ' ') != NULL) {
        return NULL;
    }
    for (uri += 7; *uri != 0; uri += *uri == '%' ? 3 : 1) {
        path[length++] = *uri == '%' ? (char)strtol((char[]){uri[1], uri[2], 0}, NULL, 16) : *uri;
    }
    strcpy(path + length, "/capacity.txt");
    block *self = create_block(guid, path, is_logging);
    if (self != NULL) {
        memcpy(&self->logger, callbacks, sizeof self->logger);
    }
    return self;
}

int fmi2SetupExperiment(block *self, int has_tolerance, double tolerance, double start_time, int has_stop, double stop) {
    self->values[TIME] = start_time;
    return has_tolerance && tolerance == 1e-7 ? change_phase(self, INSTANTIATED, INSTANTIATED) : ERROR;
}

int fmi2DoStep(block *self, double time, double step_size, int is_final) {
    const int status = do_step(self, time, step_size);
    return status == OK && self->is_terminated ? DISCARD : status;
}

int fmi2GetBooleanStatus(block *self, int kind, int *value) {
    *value = kind == 3 && self->is_terminated;
    return OK;
}

int fmi2EnterInitializationMode(block *self) { return change_phase(self, INSTANTIATED, INITIALIZING); }
int fmi2ExitInitializationMode(block *self) { return finish_initialization(self); }
int fmi2Terminate(block *self) { return change_phase(self, STEPPING, TERMINATED); }
int fmi2Reset(block *self) { abort(); }
void fmi2FreeInstance(block *self) { free_block(self); }
#else
ACCESSORS(fmi3GetFloat64, fmi3SetFloat64, double, REALS)
ACCESSORS(fmi3GetFloat32, fmi3SetFloat32, float, 1u << SENSOR)
ACCESSORS(fmi3GetBoolean, fmi3SetBoolean, bool, BOOLEANS)
ACCESSORS(fmi3GetUInt8, fmi3SetUInt8, uint8_t, 1u << STAGE)
ACCESSORS(fmi3GetInt16, fmi3SetInt16, int16_t, 1u << STEP_COUNT)
ACCESSORS(fmi3GetInt32, fmi3SetInt32, int32_t, 1u << FAULT)
ACCESSORS(fmi3GetInt64, fmi3SetInt64, int64_t, 1u << MODE)
ACCESSORS(fmi3GetUInt64, fmi3SetUInt64, uint64_t, 1u << SIZE)

block *fmi3InstantiateCoSimulation(const char *name, const char *token, const char *resources, bool is_visible,
                                   bool is_logging, bool uses_event_mode, bool allows_early_return,
                                   const uint32_t intermediates[], size_t intermediate_count, void *environment,
                                   void (*logger)(void *, int, const char *, const char *), void (*update)(void)) {
    char path[4096];
    snprintf(path, sizeof path, "%scapacity.txt", resources);
    block *self = uses_event_mode || intermediate_count > 0 ? NULL : create_block(token, path, is_logging);
    if (self != NULL) {
        self->logger = logger;
    }
    return self;
}

int fmi3EnterInitializationMode(block *self, bool has_tolerance, double tolerance, double start_time, bool has_stop,
                                double stop) {
    self->values[TIME] = start_time;
    return has_tolerance && tolerance == 1e-7 ? change_phase(self, INSTANTIATED, INITIALIZING) : ERROR;
}

int fmi3DoStep(block *self, double time, double step_size, bool is_final, bool *has_event, bool *is_terminated,
               bool *is_early, double *end_time) {
    const int status = do_step(self, time, step_size);
    *has_event = *is_early = false;
    *is_terminated = self->is_terminated;
    *end_time = self->values[TIME];
    return status;
}

int fmi3ExitInitializationMode(block *self) { return finish_initialization(self); }
int fmi3Terminate(block *self) { return change_phase(self, STEPPING, TERMINATED); }
int fmi3Reset(block *self) { abort(); }
void fmi3FreeInstance(block *self) { free_block(self); }
#endif

/* FMI 3.0 co-simulation. It needs no FMI header, but uses fmi3Functions.h if that is included first. */
#ifndef fmi3Functions_h
typedef enum { fmi3OK, fmi3Warning, fmi3Discard, fmi3Error } fmi3Status;
typedef int fmi3DependencyKind;
typedef int fmi3IntervalQualifier;
typedef void (*fmi3LogMessageCallback)(void *, fmi3Status, const char *, const char *);
/* These are never called. */
typedef void (*fmi3IntermediateUpdateCallback)(void);
typedef void (*fmi3ClockUpdateCallback)(void);
typedef void (*fmi3LockPreemptionCallback)(void);
typedef void (*fmi3UnlockPreemptionCallback)(void);
#endif

#define REFERENCES const uint32_t references[], size_t count

typedef struct {
    controller state;
    fmi3LogMessageCallback logger;
    void *environment;
} instance;

static fmi3Status report_error(void *handle, const char *message) {
    const instance *self = handle;
    if (self->logger != NULL) {
        self->logger(self->environment, fmi3Error, "logStatusError", message);
    }
    return fmi3Error;
}

EXPORT const char *fmi3GetVersion(void) { return "3.0"; }
EXPORT fmi3Status fmi3SetDebugLogging(void *self, bool is_on, size_t count, const char *const names[]) { return fmi3OK; }

EXPORT void *fmi3InstantiateCoSimulation(const char *name, const char *token, const char *resources,
                                         bool is_visible, bool is_logging, bool uses_event_mode,
                                         bool allows_early_return, REFERENCES, void *environment,
                                         fmi3LogMessageCallback logger, fmi3IntermediateUpdateCallback update) {
    instance *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return NULL;
    }
    self->logger = logger;
    self->environment = environment;
    if (uses_event_mode || token == NULL || strcmp(token, TOKEN) != 0) {
        report_error(self, "the event mode is used, or the instantiation token is not this FMU's");
        free(self);
        return NULL;
    }
    reset_controller(&self->state);
    return self;
}

EXPORT void fmi3FreeInstance(void *self) { free(self); }

EXPORT fmi3Status fmi3EnterInitializationMode(void *self, bool has_tolerance, double tolerance,
                                              double start_time, bool has_stop_time, double stop_time) {
    ((controller *)self)->values[TIME_REFERENCE] = start_time;
    return fmi3OK;
}

EXPORT fmi3Status fmi3ExitInitializationMode(void *self) { return fmi3OK; }
EXPORT fmi3Status fmi3Terminate(void *self) { return fmi3OK; }

EXPORT fmi3Status fmi3Reset(void *self) {
    reset_controller(self);
    return fmi3OK;
}

EXPORT fmi3Status fmi3DoStep(void *self, double time, double step_size, bool is_final, bool *has_event,
                             bool *is_terminated, bool *is_early, double *end_time) {
    *has_event = *is_terminated = *is_early = false;
    *end_time = time + step_size;
    return advance_controller(self, time, step_size) ? fmi3OK : report_error(self, "the step size is invalid");
}

EXPORT fmi3Status fmi3SetFloat64(void *self, REFERENCES, const double values[], size_t value_count) {
    for (size_t index = 0; index < count; index++) {
        if (value_count < count || !set_input(self, references[index], values[index])) {
            return report_error(self, "only an input can be set, and each needs a value");
        }
    }
    return fmi3OK;
}

#define GETTER(function, c_type, type)                                                         \
    EXPORT fmi3Status function(void *self, REFERENCES, c_type values[], size_t value_count) {  \
        for (size_t index = 0; index < count; index++) {                                       \
            const double *value = get_value(self, type, references[index]);                    \
            if (value_count < count || value == NULL) {                                        \
                return report_error(self, "no variable of this type has the value reference"); \
            }                                                                                  \
            values[index] = (c_type)*value;                                                    \
        }                                                                                      \
        return fmi3OK;                                                                         \
    }
GETTER(fmi3GetFloat64, double, REAL)
GETTER(fmi3GetInt32, int32_t, INTEGER)
GETTER(fmi3GetBoolean, bool, BOOLEAN)

#define NO_VARIABLES(function, ...)                                                       \
    EXPORT fmi3Status function(void *self, REFERENCES, __VA_ARGS__) {                     \
        return count == 0 ? fmi3OK : report_error(self, #function " applies to no variable"); \
    }
#define UNUSED_TYPE(name, c_type)                                    \
    NO_VARIABLES(fmi3Get##name, c_type values[], size_t value_count) \
    NO_VARIABLES(fmi3Set##name, c_type const values[], size_t value_count)
UNUSED_TYPE(Float32, float)
UNUSED_TYPE(Int8, int8_t)
UNUSED_TYPE(UInt8, uint8_t)
UNUSED_TYPE(Int16, int16_t)
UNUSED_TYPE(UInt16, uint16_t)
UNUSED_TYPE(UInt32, uint32_t)
UNUSED_TYPE(Int64, int64_t)
UNUSED_TYPE(UInt64, uint64_t)
UNUSED_TYPE(String, const char *)
NO_VARIABLES(fmi3SetInt32, const int32_t values[], size_t value_count)
NO_VARIABLES(fmi3SetBoolean, const bool values[], size_t value_count)
NO_VARIABLES(fmi3GetBinary, size_t sizes[], const uint8_t *values[], size_t value_count)
NO_VARIABLES(fmi3SetBinary, const size_t sizes[], const uint8_t *const values[], size_t value_count)
NO_VARIABLES(fmi3GetClock, bool values[])
NO_VARIABLES(fmi3SetClock, const bool values[])
NO_VARIABLES(fmi3GetIntervalDecimal, double intervals[], fmi3IntervalQualifier qualifiers[])
NO_VARIABLES(fmi3GetIntervalFraction, uint64_t counters[], uint64_t resolutions[], fmi3IntervalQualifier qualifiers[])
NO_VARIABLES(fmi3GetShiftDecimal, double shifts[])
NO_VARIABLES(fmi3GetShiftFraction, uint64_t counters[], uint64_t resolutions[])
NO_VARIABLES(fmi3SetIntervalDecimal, const double intervals[])
NO_VARIABLES(fmi3SetIntervalFraction, const uint64_t counters[], const uint64_t resolutions[])
NO_VARIABLES(fmi3SetShiftDecimal, const double shifts[])
NO_VARIABLES(fmi3SetShiftFraction, const uint64_t counters[], const uint64_t resolutions[])
NO_VARIABLES(fmi3GetOutputDerivatives, const int32_t orders[], double values[], size_t value_count)

EXPORT fmi3Status fmi3GetFMUState(void *self, void **state) {
    return save_state(self, state) ? fmi3OK : report_error(self, "out of memory");
}

EXPORT fmi3Status fmi3SetFMUState(void *self, void *state) {
    memcpy(self, state, sizeof(controller));
    return fmi3OK;
}

EXPORT fmi3Status fmi3FreeFMUState(void *self, void **state) {
    free_state(state);
    return fmi3OK;
}

/* The standard requires every function, whatever the interface and the capability flags. */
EXPORT void *fmi3InstantiateModelExchange(const char *name, const char *token, const char *resources,
                                          bool is_visible, bool is_logging, void *environment,
                                          fmi3LogMessageCallback logger) { return NULL; }
EXPORT void *fmi3InstantiateScheduledExecution(const char *name, const char *token, const char *resources,
                                               bool is_visible, bool is_logging, void *environment,
                                               fmi3LogMessageCallback logger, fmi3ClockUpdateCallback update,
                                               fmi3LockPreemptionCallback lock,
                                               fmi3UnlockPreemptionCallback unlock) { return NULL; }

#define UNSUPPORTED(function, parameters) \
    EXPORT fmi3Status function parameters { return report_error(self, #function " is not supported"); }
#define DERIVATIVE_PARAMETERS \
    (void *self, REFERENCES, const uint32_t knowns[], size_t known_count, const double seeds[], \
     size_t seed_count, double results[], size_t result_count)
UNSUPPORTED(fmi3GetDirectionalDerivative, DERIVATIVE_PARAMETERS)
UNSUPPORTED(fmi3GetAdjointDerivative, DERIVATIVE_PARAMETERS)
UNSUPPORTED(fmi3GetNumberOfVariableDependencies, (void *self, uint32_t reference, size_t *count))
UNSUPPORTED(fmi3GetVariableDependencies, (void *self, uint32_t dependent, size_t dependent_indices[],
    uint32_t independents[], size_t independent_indices[], fmi3DependencyKind kinds[], size_t count))
UNSUPPORTED(fmi3SerializedFMUStateSize, (void *self, void *state, size_t *size))
UNSUPPORTED(fmi3SerializeFMUState, (void *self, void *state, uint8_t bytes[], size_t size))
UNSUPPORTED(fmi3DeserializeFMUState, (void *self, const uint8_t bytes[], size_t size, void **state))
UNSUPPORTED(fmi3EnterConfigurationMode, (void *self))
UNSUPPORTED(fmi3ExitConfigurationMode, (void *self))
UNSUPPORTED(fmi3EnterEventMode, (void *self))
UNSUPPORTED(fmi3EnterStepMode, (void *self))
UNSUPPORTED(fmi3EnterContinuousTimeMode, (void *self))
UNSUPPORTED(fmi3EvaluateDiscreteStates, (void *self))
UNSUPPORTED(fmi3UpdateDiscreteStates, (void *self, bool *needs_update, bool *is_terminated,
    bool *have_nominals_changed, bool *have_states_changed, bool *has_event_time, double *event_time))
UNSUPPORTED(fmi3CompletedIntegratorStep, (void *self, bool is_final, bool *has_event, bool *is_terminated))
UNSUPPORTED(fmi3SetTime, (void *self, double time))
UNSUPPORTED(fmi3SetContinuousStates, (void *self, const double values[], size_t count))
UNSUPPORTED(fmi3GetContinuousStates, (void *self, double values[], size_t count))
UNSUPPORTED(fmi3GetContinuousStateDerivatives, (void *self, double values[], size_t count))
UNSUPPORTED(fmi3GetNominalsOfContinuousStates, (void *self, double values[], size_t count))
UNSUPPORTED(fmi3GetEventIndicators, (void *self, double values[], size_t count))
UNSUPPORTED(fmi3GetNumberOfEventIndicators, (void *self, size_t *count))
UNSUPPORTED(fmi3GetNumberOfContinuousStates, (void *self, size_t *count))
UNSUPPORTED(fmi3ActivateModelPartition, (void *self, uint32_t clock_reference, double time))

/* FMI 2.0 co-simulation. It needs no FMI header, but uses fmi2Functions.h if that is included first. */
#ifndef fmi2Functions_h
typedef enum { fmi2OK, fmi2Warning, fmi2Discard, fmi2Error } fmi2Status;
typedef enum { fmi2ModelExchange, fmi2CoSimulation } fmi2Type;
typedef int fmi2StatusKind;
typedef struct {
    void (*logger)(void *, const char *, fmi2Status, const char *, const char *, ...);
    void *(*allocateMemory)(size_t, size_t);
    void (*freeMemory)(void *);
    void (*stepFinished)(void *, fmi2Status);
    void *componentEnvironment;
} fmi2CallbackFunctions;
#endif

typedef struct {
    controller state;
    fmi2CallbackFunctions callbacks;
    char name[];
} instance;

static fmi2Status report_error(void *handle, const char *message) {
    const instance *self = handle;
    if (self->callbacks.logger != NULL) {
        self->callbacks.logger(self->callbacks.componentEnvironment, self->name, fmi2Error,
                               "logStatusError", message);
    }
    return fmi2Error;
}

EXPORT const char *fmi2GetTypesPlatform(void) { return "default"; }
EXPORT const char *fmi2GetVersion(void) { return "2.0"; }
EXPORT fmi2Status fmi2SetDebugLogging(void *self, int is_on, size_t count, const char *const names[]) { return fmi2OK; }

EXPORT void *fmi2Instantiate(const char *name, fmi2Type type, const char *guid, const char *resources,
                             const fmi2CallbackFunctions *callbacks, int is_visible, int is_logging) {
    instance *self = name == NULL ? NULL : calloc(1, sizeof *self + strlen(name) + 1);
    if (self == NULL) {
        return NULL;
    }
    memcpy(self->name, name, strlen(name));
    if (callbacks != NULL) {
        memcpy(&self->callbacks, callbacks, sizeof *callbacks);
    }
    if (type != fmi2CoSimulation || guid == NULL || strcmp(guid, TOKEN) != 0) {
        report_error(self, "the type is not co-simulation, or the GUID is not this FMU's");
        free(self);
        return NULL;
    }
    reset_controller(&self->state);
    return self;
}

EXPORT void fmi2FreeInstance(void *self) { free(self); }
EXPORT fmi2Status fmi2SetupExperiment(void *self, int has_tolerance, double tolerance, double start_time,
                                      int has_stop_time, double stop_time) { return fmi2OK; }
EXPORT fmi2Status fmi2EnterInitializationMode(void *self) { return fmi2OK; }
EXPORT fmi2Status fmi2ExitInitializationMode(void *self) { return fmi2OK; }
EXPORT fmi2Status fmi2Terminate(void *self) { return fmi2OK; }

EXPORT fmi2Status fmi2Reset(void *self) {
    reset_controller(self);
    return fmi2OK;
}

EXPORT fmi2Status fmi2DoStep(void *self, double time, double step_size, int is_final) {
    return advance_controller(self, time, step_size) ? fmi2OK : report_error(self, "the step size is invalid");
}

EXPORT fmi2Status fmi2SetReal(void *self, const unsigned references[], size_t count, const double values[]) {
    for (size_t index = 0; index < count; index++) {
        if (!set_input(self, references[index], values[index])) {
            return report_error(self, "only an input can be set");
        }
    }
    return fmi2OK;
}

#define GETTER(function, c_type, type)                                                             \
    EXPORT fmi2Status function(void *self, const unsigned references[], size_t count, c_type values[]) { \
        for (size_t index = 0; index < count; index++) {                                           \
            const double *value = get_value(self, type, references[index]);                        \
            if (value == NULL) {                                                                   \
                return report_error(self, "no variable of this type has the value reference");     \
            }                                                                                      \
            values[index] = (c_type)*value;                                                        \
        }                                                                                          \
        return fmi2OK;                                                                             \
    }
GETTER(fmi2GetReal, double, REAL)
GETTER(fmi2GetInteger, int, INTEGER)
GETTER(fmi2GetBoolean, int, BOOLEAN)

#define NO_VARIABLES(function, c_type)                                                             \
    EXPORT fmi2Status function(void *self, const unsigned references[], size_t count, c_type values[]) { \
        return count == 0 ? fmi2OK : report_error(self, #function " applies to no variable");      \
    }
NO_VARIABLES(fmi2GetString, const char *)
NO_VARIABLES(fmi2SetInteger, const int)
NO_VARIABLES(fmi2SetBoolean, const int)
NO_VARIABLES(fmi2SetString, const char *const)

EXPORT fmi2Status fmi2GetFMUstate(void *self, void **state) {
    return save_state(self, state) ? fmi2OK : report_error(self, "out of memory");
}

EXPORT fmi2Status fmi2SetFMUstate(void *self, void *state) {
    memcpy(self, state, sizeof(controller));
    return fmi2OK;
}

EXPORT fmi2Status fmi2FreeFMUstate(void *self, void **state) {
    free_state(state);
    return fmi2OK;
}

/* A step neither fails nor runs asynchronously, so there is no status to report. */
EXPORT fmi2Status fmi2GetStatus(void *self, const fmi2StatusKind kind, fmi2Status *value) { return fmi2Discard; }
EXPORT fmi2Status fmi2GetRealStatus(void *self, const fmi2StatusKind kind, double *value) { return fmi2Discard; }
EXPORT fmi2Status fmi2GetIntegerStatus(void *self, const fmi2StatusKind kind, int *value) { return fmi2Discard; }
EXPORT fmi2Status fmi2GetBooleanStatus(void *self, const fmi2StatusKind kind, int *value) { return fmi2Discard; }
EXPORT fmi2Status fmi2GetStringStatus(void *self, const fmi2StatusKind kind, const char **value) { return fmi2Discard; }

/* Importers look up every function of the standard, whatever the capability flags say. */
#define UNSUPPORTED(function, parameters) \
    EXPORT fmi2Status function parameters { return report_error(self, #function " is not supported"); }
UNSUPPORTED(fmi2SerializedFMUstateSize, (void *self, void *state, size_t *size))
UNSUPPORTED(fmi2SerializeFMUstate, (void *self, void *state, char bytes[], size_t size))
UNSUPPORTED(fmi2DeSerializeFMUstate, (void *self, const char bytes[], size_t size, void **state))
UNSUPPORTED(fmi2GetDirectionalDerivative, (void *self, const unsigned unknowns[], size_t unknown_count,
    const unsigned knowns[], size_t known_count, const double seeds[], double results[]))
UNSUPPORTED(fmi2SetRealInputDerivatives, (void *self, const unsigned references[], size_t count,
    const int orders[], const double values[]))
UNSUPPORTED(fmi2GetRealOutputDerivatives, (void *self, const unsigned references[], size_t count,
    const int orders[], double values[]))
UNSUPPORTED(fmi2CancelStep, (void *self))

/*
 * FMI 2.0 co-simulation around an exported controller. "fmu-model.h" says what differs between one
 * controller and the next.
 *
 * The controller samples its inputs once in each PERIOD, from the start time on, and holds its
 * outputs until the next sample. It takes no time: if inputs are set at a sampling instant, the
 * outputs that are then read are already those of that sample.
 */

#include "fmu-model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#ifndef fmi2Functions_h /* the standard's own header may be included first */
typedef enum { fmi2OK, fmi2Warning, fmi2Discard, fmi2Error, fmi2Fatal, fmi2Pending } fmi2Status;
typedef enum { fmi2ModelExchange, fmi2CoSimulation } fmi2Type;
typedef enum { fmi2DoStepStatus } fmi2StatusKind;
typedef struct { /* only its first and last members are used */
    void (*logger)(void *, const char *, fmi2Status, const char *, const char *, ...);
    void *(*allocateMemory)(size_t, size_t);
    void (*freeMemory)(void *);
    void (*stepFinished)(void *, fmi2Status);
    void *componentEnvironment;
} fmi2CallbackFunctions;
#endif

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif
#ifdef FMI2_FUNCTION_PREFIX
#define PASTED(prefix, name) prefix##name
#define PREFIXED(prefix, name) PASTED(prefix, name)
#define FMI(type, name) type PREFIXED(FMI2_FUNCTION_PREFIX, fmi2##name)
#else
#define FMI(type, name) EXPORTED type fmi2##name
#endif

#define SLACK (1e-3 * PERIOD) /* times this near are the same instant */

typedef struct {
    Memory memory;
    double reals[REALS]; /* the inputs, the outputs, and last the time */
    int flags[FLAGS];
    int status;
    double start, samples;
    int inputs_are_new;
} State;

typedef struct {
    State state;
    fmi2CallbackFunctions callbacks;
    int warned;
    char name[64];
} Instance;

static fmi2Status report(Instance *instance, fmi2Status status, const char *message)
{
    if (instance->callbacks.logger)
        instance->callbacks.logger(instance->callbacks.componentEnvironment, instance->name, status,
                                   status == fmi2Error ? "logStatusError" : "logStatusWarning",
                                   "%s", message);
    return status;
}

static fmi2Status reset(Instance *instance)
{
    memset(&instance->state, 0, sizeof(State)); /* zeros are a controller that was just reset */
    memcpy(instance->state.reals, start_values, sizeof start_values);
    instance->state.inputs_are_new = 1;
    return fmi2OK;
}

static double next_sample(const State *state) { return state->start + state->samples * PERIOD; }

static void sample(State *state, Memory *memory)
{
    Real values[REALS];
    for (int i = 0; i < REALS; ++i)
        values[i] = (Real)state->reals[i];
    state->status = run(memory, values, state->flags);
    for (int i = INPUTS; i < REALS - 1; ++i)
        state->reals[i] = values[i];
}

/* The outputs of a sample that is due, which only fmi2DoStep commits. */
static State *with_outputs(void *instance)
{
    State *state = &((Instance *)instance)->state;
    if (state->inputs_are_new && fabs(next_sample(state) - state->reals[REALS - 1]) <= SLACK) {
        Memory copy = state->memory;
        sample(state, &copy);
    }
    state->inputs_are_new = 0;
    return state;
}

static fmi2Status known(void *instance, const unsigned references[], size_t count, unsigned end)
{
    for (size_t i = 0; i < count; ++i)
        if (references[i] >= end)
            return report(instance, fmi2Error, "There is no such variable, or it cannot be set.");
    return fmi2OK;
}

FMI(const char *, GetTypesPlatform)(void) { return "default"; }
FMI(const char *, GetVersion)(void) { return "2.0"; }

FMI(fmi2Status, Reset)(void *instance) { return reset(instance); }

FMI(void *, Instantiate)(const char *name, fmi2Type type, const char *guid, const char *resources,
                         const fmi2CallbackFunctions *callbacks, int visible, int logging)
{
    Instance *instance = calloc(1, sizeof *instance);
    (void)resources, (void)visible, (void)logging;
    if (!instance)
        return NULL;
    if (callbacks)
        memcpy(&instance->callbacks, callbacks, sizeof *callbacks);
    strncpy(instance->name, name ? name : "", sizeof instance->name - 1);
    if (type != fmi2CoSimulation || !guid || strcmp(guid, GUID)) {
        report(instance, fmi2Error, "This is a co-simulation unit, or it has another GUID.");
        free(instance);
        return NULL;
    }
    reset(instance);
    return instance;
}

FMI(void, FreeInstance)(void *instance) { free(instance); }

FMI(fmi2Status, SetupExperiment)(void *instance, int has_tolerance, double tolerance, double start,
                                 int has_stop, double stop)
{
    State *state = &((Instance *)instance)->state;
    (void)has_tolerance, (void)tolerance, (void)has_stop, (void)stop;
    state->start = state->reals[REALS - 1] = start;
    return fmi2OK;
}

FMI(fmi2Status, DoStep)(void *given, double time, double length, int never_back)
{
    Instance *instance = given;
    State *state = &instance->state;
    int missed = 0;
    (void)never_back;
    if (!(length > 0 && length < 1e9 * PERIOD && fabs(time - state->reals[REALS - 1]) <= SLACK))
        return report(instance, fmi2Error, "A step must go forward from where the last one ended.");
    for (; next_sample(state) < time + length - fmin(SLACK, length / 2); ++state->samples) {
        missed |= next_sample(state) > time + SLACK;
        sample(state, &state->memory);
    }
    state->reals[REALS - 1] = time + length;
    state->inputs_are_new = 0;
    if (!missed || instance->warned)
        return fmi2OK;
    instance->warned = 1;
    return report(instance, fmi2Warning,
                  "A sample fell inside a communication step, so it read old inputs. The "
                  "certificate does not cover that: make the step the controller's period, or a "
                  "whole part of it.");
}

FMI(fmi2Status, GetReal)(void *instance, const unsigned references[], size_t count, double values[])
{
    if (known(instance, references, count, REALS) != fmi2OK)
        return fmi2Error;
    for (size_t i = 0; i < count; ++i)
        values[i] = with_outputs(instance)->reals[references[i]];
    return fmi2OK;
}

FMI(fmi2Status, SetReal)(void *instance, const unsigned references[], size_t count,
                         const double values[])
{
    State *state = &((Instance *)instance)->state;
    if (known(instance, references, count, INPUTS) != fmi2OK)
        return fmi2Error;
    for (size_t i = 0; i < count; ++i, state->inputs_are_new = 1)
        state->reals[references[i]] = values[i];
    return fmi2OK;
}

FMI(fmi2Status, GetInteger)(void *instance, const unsigned references[], size_t count, int values[])
{
    for (size_t i = 0; i < count; ++i)
        values[i] = with_outputs(instance)->status;
    return known(instance, references, count, 1);
}

FMI(fmi2Status, GetBoolean)(void *instance, const unsigned references[], size_t count, int values[])
{
    if (known(instance, references, count, FLAGS) != fmi2OK)
        return fmi2Error;
    for (size_t i = 0; i < count; ++i)
        values[i] = ((Instance *)instance)->state.flags[references[i]];
    return fmi2OK;
}

FMI(fmi2Status, SetBoolean)(void *instance, const unsigned references[], size_t count,
                            const int values[])
{
    State *state = &((Instance *)instance)->state;
    if (known(instance, references, count, FLAGS) != fmi2OK)
        return fmi2Error;
    for (size_t i = 0; i < count; ++i, state->inputs_are_new = 1)
        state->flags[references[i]] = values[i];
    return fmi2OK;
}

FMI(fmi2Status, GetFMUstate)(void *instance, void **saved)
{
    if (!*saved && !(*saved = malloc(sizeof(State))))
        return report(instance, fmi2Error, "There is no memory for a copy of the state.");
    *(State *)*saved = ((Instance *)instance)->state;
    return fmi2OK;
}

FMI(fmi2Status, SetFMUstate)(void *instance, void *saved)
{
    ((Instance *)instance)->state = *(State *)saved;
    return fmi2OK;
}

FMI(fmi2Status, FreeFMUstate)(void *instance, void **saved)
{
    (void)instance;
    free(*saved);
    *saved = NULL;
    return fmi2OK;
}

/* The standard requires every function to exist. These have nothing to do. */
#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wunused-parameter"
#endif
#define DONE { return fmi2OK; }
#define NO_VARIABLE { return known(c, r, n, 0); }
#define NO_STATUS { return fmi2Discard; }
#define REFUSED { return report(c, fmi2Error, "This unit does not have that function."); }
FMI(fmi2Status, SetDebugLogging)(void *c, int on, size_t n, const char *const v[]) DONE
FMI(fmi2Status, EnterInitializationMode)(void *c) DONE
FMI(fmi2Status, ExitInitializationMode)(void *c) DONE
FMI(fmi2Status, Terminate)(void *c) DONE
FMI(fmi2Status, SetInteger)(void *c, const unsigned r[], size_t n, const int v[]) NO_VARIABLE
FMI(fmi2Status, GetString)(void *c, const unsigned r[], size_t n, const char *v[]) NO_VARIABLE
FMI(fmi2Status, SetString)(void *c, const unsigned r[], size_t n, const char *const v[]) NO_VARIABLE
FMI(fmi2Status, GetStatus)(void *c, const fmi2StatusKind k, fmi2Status *v) NO_STATUS
FMI(fmi2Status, GetRealStatus)(void *c, const fmi2StatusKind k, double *v) NO_STATUS
FMI(fmi2Status, GetIntegerStatus)(void *c, const fmi2StatusKind k, int *v) NO_STATUS
FMI(fmi2Status, GetBooleanStatus)(void *c, const fmi2StatusKind k, int *v) NO_STATUS
FMI(fmi2Status, GetStringStatus)(void *c, const fmi2StatusKind k, const char **v) NO_STATUS
FMI(fmi2Status, CancelStep)(void *c) REFUSED
FMI(fmi2Status, SerializedFMUstateSize)(void *c, void *s, size_t *n) REFUSED
FMI(fmi2Status, SerializeFMUstate)(void *c, void *s, char v[], size_t n) REFUSED
FMI(fmi2Status, DeSerializeFMUstate)(void *c, const char v[], size_t n, void **s) REFUSED
FMI(fmi2Status, SetRealInputDerivatives)(void *c, const unsigned r[], size_t n, const int o[],
                                         const double v[]) REFUSED
FMI(fmi2Status, GetRealOutputDerivatives)(void *c, const unsigned r[], size_t n, const int o[],
                                          double v[]) REFUSED
FMI(fmi2Status, GetDirectionalDerivative)(void *c, const unsigned u[], size_t m, const unsigned k[],
                                          size_t n, const double d[], double v[]) REFUSED

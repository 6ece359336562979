/* A stand-in for libnvidia-ml.so.1. nvml.py builds it and lists the variables that steer it. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, VERSION_MISMATCH = 25, HANG = -1 };
enum { INSUFFICIENT_SIZE = 7, TIMEOUT = 10, XID_EVENT = 8 };
enum { UNSIGNED_INT = 1, UNSIGNED_LONG_LONG = 3 };
enum { MOST_GPUS = 16, MOST_FAULTS = 32, NVLINKS = 4 };
#define GIB (1ULL << 30)
#define VERSION(type, number) (sizeof(type) | (number) << 24)

typedef unsigned long long u64;
typedef struct { unsigned index; u64 field_reads, gpm_reads, error_reads, xids_taken; int calls[MOST_FAULTS]; } Gpu;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; u64 memory; unsigned instances[2]; } Process;
typedef struct { u64 total, free, used; } Memory;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory2;
typedef struct { unsigned version, sensor; int celsius; } Temperature;
typedef struct {
    unsigned id, scope;
    long long timestamp, latency;
    unsigned type, status;
    union { unsigned narrow; u64 wide; } value;
} Field;
typedef struct { Gpu *gpu; } EventSet;
typedef struct { Gpu *gpu; u64 type, data; unsigned instances[2]; } Event;
typedef struct { unsigned version, supported; } GpmSupport;
typedef struct { Gpu *gpu; u64 serial; } GpmSample;
typedef struct { unsigned id, status; double value; char *names[3]; } GpmMetric;
typedef struct {
    unsigned version, count;
    GpmSample *older, *newer;
    GpmMetric metrics[];
} GpmRequest;

static Gpu gpus[MOST_GPUS], driver;
static int initialized;

static u64 setting(const char *name, u64 usual) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 0) : usual;
}

/* The status that NVML_FAULTS gives this call. */
static int fault(const char *call, Gpu *gpu) {
    const char *rules = getenv("NVML_FAULTS");
    char part[64];
    int index, status, after, length;
    for (int rule = 0; rules && rule < MOST_FAULTS; rule++, rules += length) {
        if (sscanf(rules, " %63[^:]:%d:%d:%d%n", part, &index, &status, &after, &length) != 4) break;
        if (!strstr(call, part) || (index >= 0 && (unsigned)index != gpu->index)) continue;
        if (gpu->calls[rule]++ < after) continue;
        while (status == HANG) pause();
        return status;
    }
    return SUCCESS;
}

/* Like the real library, this one crashes on the handle of a failed lookup. */
#define ENTER(gpu) \
    if (!initialized) return UNINITIALIZED; \
    if (!(gpu)) abort(); \
    int failure = fault(__func__, gpu); \
    if (failure) return failure

int nvmlInitWithFlags(unsigned flags) {
    int status = fault(__func__, &driver);
    initialized += status == SUCCESS;
    return status;
}

int nvmlShutdown(void) {
    ENTER(&driver);
    initialized--;
    return SUCCESS;
}

const char *nvmlErrorString(int status) { return "stand-in error"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(&driver);
    *count = setting("NVML_GPUS", 1);
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **handle) {
    if (index >= setting("NVML_GPUS", 1) || index >= MOST_GPUS) return INVALID_ARGUMENT;
    gpus[index].index = index;
    ENTER(&gpus[index]);
    *handle = &gpus[index];
    return SUCCESS;
}

int nvmlDeviceGetUUID(Gpu *gpu, char *text, unsigned size) {
    ENTER(gpu);
    snprintf(text, size, "GPU-00000000-0000-0000-0000-%012u", gpu->index);
    return SUCCESS;
}

int nvmlDeviceGetName(Gpu *gpu, char *text, unsigned size) {
    ENTER(gpu);
    snprintf(text, size, "Stand-in H100");
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Gpu *gpu, unsigned *count, Process *found) {
    ENTER(gpu);
    char name[32];
    snprintf(name, sizeof name, "NVML_PID_ON_%u", gpu->index);
    unsigned pid = setting(name, 0), room = *count;
    *count = pid != 0;
    if (pid && !room) return INSUFFICIENT_SIZE;
    if (pid) *found = (Process){pid, GIB};
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(Gpu *gpu, Utilization *rates) {
    ENTER(gpu);
    *rates = (Utilization){setting("NVML_UTILIZATION", 97), 40};
    return SUCCESS;
}

int nvmlDeviceGetPowerUsage(Gpu *gpu, unsigned *milliwatts) {
    ENTER(gpu);
    *milliwatts = setting("NVML_MILLIWATTS", 612500);
    return SUCCESS;
}

int nvmlDeviceGetEnforcedPowerLimit(Gpu *gpu, unsigned *milliwatts) {
    ENTER(gpu);
    *milliwatts = 700000;
    return SUCCESS;
}

int nvmlDeviceGetCurrPcieLinkGeneration(Gpu *gpu, unsigned *generation) {
    ENTER(gpu);
    *generation = setting("NVML_PCIE_GENERATION", 5);
    return SUCCESS;
}

int nvmlDeviceGetCurrPcieLinkWidth(Gpu *gpu, unsigned *lanes) {
    ENTER(gpu);
    char name[32];
    snprintf(name, sizeof name, "NVML_PCIE_LANES_%u", gpu->index);
    *lanes = setting(name, setting("NVML_PCIE_LANES", 16));
    return SUCCESS;
}

int nvmlDeviceGetMaxPcieLinkWidth(Gpu *gpu, unsigned *lanes) {
    ENTER(gpu);
    *lanes = 16;
    return SUCCESS;
}

int nvmlEventSetCreate(EventSet **set) {
    ENTER(&driver);
    *set = calloc(1, sizeof **set);
    return SUCCESS;
}

int nvmlEventSetFree(EventSet *set) {
    free(set);
    return SUCCESS;
}

int nvmlDeviceRegisterEvents(Gpu *gpu, u64 types, EventSet *set) {
    ENTER(gpu);
    set->gpu = types & XID_EVENT ? gpu : NULL;
    return SUCCESS;
}

/* Gives the next line of the file NVML_XIDS that is about the set's card. */
int nvmlEventSetWait_v2(EventSet *set, Event *event, unsigned milliseconds) {
    ENTER(set->gpu);
    FILE *file = getenv("NVML_XIDS") ? fopen(getenv("NVML_XIDS"), "r") : NULL;
    unsigned index, code, seen = 0;
    int status = TIMEOUT;
    while (file && status && fscanf(file, "%u %u", &index, &code) == 2) {
        if (index != set->gpu->index || seen++ < set->gpu->xids_taken) continue;
        set->gpu->xids_taken++;
        *event = (Event){set->gpu, XID_EVENT, code};
        status = SUCCESS;
    }
    if (file) fclose(file);
    return status;
}

/* Clocks are numbered graphics, SM, memory, video. */
int nvmlDeviceGetClockInfo(Gpu *gpu, unsigned clock, unsigned *megahertz) {
    ENTER(gpu);
    if (clock > 3) return INVALID_ARGUMENT;
    *megahertz = (unsigned[]){1700, 1755, 2600, 1500}[clock];
    return SUCCESS;
}

int nvmlDeviceGetMaxClockInfo(Gpu *gpu, unsigned clock, unsigned *megahertz) {
    ENTER(gpu);
    if (clock > 3) return INVALID_ARGUMENT;
    *megahertz = (unsigned[]){1900, 1980, 2619, 1545}[clock];
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(Gpu *gpu, Memory *memory) {
    ENTER(gpu);
    *memory = setting("NVML_MEMORY", 1) ? (Memory){80 * GIB, 49 * GIB, 31 * GIB} : (Memory){0};
    return SUCCESS;
}

#ifndef DRIVER_FUTURE
int nvmlDeviceGetTemperature(Gpu *gpu, unsigned sensor, unsigned *celsius) {
    ENTER(gpu);
    *celsius = 64;
    return sensor ? INVALID_ARGUMENT : SUCCESS;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(Gpu *gpu, u64 *reasons) {
    ENTER(gpu);
    *reasons = setting("NVML_REASONS", 0x4);
    return SUCCESS;
}
#endif

/* NVML_FIELD_<id> gives a field's value on card 0. Errors grow by it at each call. */
static int error_fields(Gpu *gpu, int count, Field *fields) {
    ENTER(gpu);
    u64 nvlink = setting("NVML_NVLINK", 4);
    gpu->error_reads += fields->id != 91;
    for (Field *field = fields; field < fields + count; field++) {
        char name[32];
        snprintf(name, sizeof name, "NVML_FIELD_%u", field->id);
        u64 given = gpu->index ? 0 : setting(name, 0);
        int is_known = 1;
        field->type = UNSIGNED_LONG_LONG;
        field->value.wide = given * gpu->error_reads;
        switch (field->id) {
        case 3: case 4: case 94: case 143: break;
        case 144: case 145: field->value.wide = given; break;
        case 91: field->value.wide = nvlink ? NVLINKS : 0; break;
        case 38: case 59: is_known = nvlink == 4; break;
        case 162: case 163: is_known = nvlink == 4 && field->scope < NVLINKS; break;
        case 215: is_known = nvlink == 5 && field->scope < NVLINKS; break;
        default: is_known = 0;
        }
        field->status = is_known ? SUCCESS : NOT_SUPPORTED;
    }
    return SUCCESS;
}

/* Every counter advances by one step at each call. */
int nvmlDeviceGetFieldValues(Gpu *gpu, int count, Field *fields) {
    ENTER(gpu);
    if (fields->id != 197) return error_fields(gpu, count, fields);
    u64 reads = ++gpu->field_reads, pcie = reads * setting("NVML_PCIE_BYTES", 2000);
    u64 nvlink = setting("NVML_NVLINK", 4);
    if (reads > setting("NVML_RESET_AFTER", -1)) reads -= setting("NVML_RESET_AFTER", 0);
    for (Field *field = fields; field < fields + count; field++) {
        u64 steps = reads * (field->scope == 0xFFFFFFFF ? NVLINKS : 1);
        field->status = SUCCESS;
        field->type = UNSIGNED_LONG_LONG;
        field->value.wide = 0xBAD0BAD0BAD0BAD0;
        if (field->id == 197 || field->id == 198) {
            field->type = UNSIGNED_INT;
            field->value.narrow = field->id == 197 ? pcie : pcie / 2;
        } else if (nvlink == 4 && (field->id == 138 || field->id == 139)) {
            field->value.wide = steps * (field->id == 138 ? 30 : 20);
        } else if (nvlink == 5 && (field->id == 202 || field->id == 204)) {
            field->value.wide = steps * (field->id == 202 ? 5000 : 7000);
        } else {
            field->status = NOT_SUPPORTED;
        }
    }
    return SUCCESS;
}

#ifndef DRIVER_OLD
int nvmlDeviceGetMemoryInfo_v2(Gpu *gpu, Memory2 *memory) {
    ENTER(gpu);
    if (memory->version != VERSION(Memory2, 2)) return VERSION_MISMATCH;
    u64 unit = setting("NVML_MEMORY", 1) ? GIB : 0;
    *memory = (Memory2){memory->version, 80 * unit, unit, 49 * unit, 30 * unit};
    return SUCCESS;
}

int nvmlDeviceGetTemperatureV(Gpu *gpu, Temperature *temperature) {
    ENTER(gpu);
    if (temperature->version != VERSION(Temperature, 1)) return VERSION_MISMATCH;
    temperature->celsius = 64;
    return temperature->sensor ? INVALID_ARGUMENT : SUCCESS;
}

int nvmlDeviceGetCurrentClocksEventReasons(Gpu *gpu, u64 *reasons) {
    ENTER(gpu);
    *reasons = setting("NVML_REASONS", 0x4);
    return SUCCESS;
}

int nvmlGpmQueryDeviceSupport(Gpu *gpu, GpmSupport *support) {
    ENTER(gpu);
    if (support->version != 1) return VERSION_MISMATCH;
    support->supported = setting("NVML_GPM", 1);
    return SUCCESS;
}

int nvmlGpmSampleAlloc(GpmSample **sample) {
    ENTER(&driver);
    *sample = calloc(1, sizeof **sample);
    return SUCCESS;
}

int nvmlGpmSampleGet(Gpu *gpu, GpmSample *sample) {
    ENTER(gpu);
    *sample = (GpmSample){gpu, ++gpu->gpm_reads};
    return SUCCESS;
}

int nvmlGpmMetricsGet(GpmRequest *request) {
    if (request->version != 1) return VERSION_MISMATCH;
    GpmSample *older = request->older, *newer = request->newer;
    if (!older->gpu || older->gpu != newer->gpu || older->serial >= newer->serial)
        return INVALID_ARGUMENT;
    ENTER(newer->gpu);
    /* As if reads were a second apart, and a little off, as a rate from other samples is. */
    double pcie = 1.02 * setting("NVML_PCIE_BYTES", 2000) / (1 << 20);
    for (GpmMetric *metric = request->metrics; metric < request->metrics + request->count; metric++) {
        metric->status = metric->id == setting("NVML_GPM_REFUSED", 0) ? NOT_SUPPORTED : SUCCESS;
        switch (metric->id) {
        case 2: metric->value = setting("NVML_SM_PERCENT", 85); break;
        case 5: metric->value = 45; break;
        case 20: metric->value = pcie; break;
        case 21: metric->value = pcie / 2; break;
        default: metric->status = NOT_SUPPORTED;
        }
        if (metric->id == setting("NVML_GPM_NAN", 0)) metric->value = NAN;
    }
    return SUCCESS;
}
#endif

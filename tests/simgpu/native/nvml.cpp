// NVML for the simulated GPU. A collective reads as busy, as on a real card. The power figures are assumed.
#include <stdio.h>
#include <string.h>

#include "activity.h"

enum { WINDOW = 500, LIMIT_MILLIWATTS = 400000 };
static Activity *activity;

static double share(int with_collectives) {
    int64_t last = now() * 1e3 - 25, active = 0;
    for (int64_t tick = last - WINDOW; tick < last; tick++)
        active += activity->computing[tick % TICKS] == tick || (with_collectives && activity->communicating[tick % TICKS] == tick);
    return (double)active / WINDOW;
}

extern "C" {
int nvmlInitWithFlags(unsigned flags) { activity = activity ?: open_activity(); return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) { *handle = activity; return 0; }
int nvmlDeviceGetName(void *gpu, char *name, unsigned size) { strcpy(name, "Simulated GPU"); return 0; }
int nvmlDeviceGetUUID(void *gpu, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-00000000-0000-0000-0000-%012x", 1 + 16 * (int)activity->number);
    return 0;
}
int nvmlDeviceGetUtilizationRates(void *gpu, unsigned rates[2]) { rates[0] = 100 * share(1), rates[1] = 50 * share(0); return 0; }
int nvmlDeviceGetEnforcedPowerLimit(void *gpu, unsigned *milliwatts) { *milliwatts = LIMIT_MILLIWATTS; return 0; }
int nvmlDeviceGetPowerUsage(void *gpu, unsigned *milliwatts) {
    *milliwatts = LIMIT_MILLIWATTS * (0.16 + 0.08 * share(1) + 0.66 * share(0));
    return 0;
}
}

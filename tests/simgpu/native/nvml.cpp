// NVML, a library of its own, which reports what the node's ranks did. The types follow nvml.h.
// A collective reads as busy, as on a real card. The power figures are assumed.
#include <cmath>

#include "state.h"

namespace {

enum Status { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3 };
enum FieldId { NVLINK_TX_KIB = 138, NVLINK_RX_KIB = 139, PCIE_TX_BYTES = 197, PCIE_RX_BYTES = 198 };
enum ValueType { UNSIGNED_INT = 1, UNSIGNED_LONG_LONG = 3 };
enum MetricId { SM_PERCENT = 2, TENSOR_PERCENT = 5, PCIE_TX_MIB = 20, PCIE_RX_MIB = 21 };

constexpr double WINDOW_SECONDS = 0.5;
constexpr double LAG_SECONDS = 0.025;  // A rank notes its wait for a peer this much later at most.
constexpr unsigned LIMIT_MILLIWATTS = 400000;
constexpr double RESTING_POWER_SHARE = 0.16;
constexpr double COLLECTIVE_POWER_SHARE = 0.24;
constexpr double KERNEL_POWER_SHARE = 0.9;
constexpr double COLLECTIVE_SM_SHARE = 0.1;
constexpr double KERNEL_SM_SHARE = 0.9;
constexpr double KERNEL_TENSOR_SHARE = 0.5;
constexpr double LANE_BYTES_PER_SECOND[] = {250e6, 500e6, 985e6, 1969e6, 3938e6, 7563e6};

struct Gpu {
    int index;
    uint64_t pcie_bytes[2];  // The highest readings so far, as a counter must not step back.
    uint64_t nvlink_bytes[2];
};

struct Memory {
    uint64_t total, free, used;
};

struct MemoryV2 {
    unsigned version;
    uint64_t total, reserved, free, used;
};

struct Field {
    unsigned id, scope;
    int64_t timestamp, latency;
    unsigned type, status;
    uint64_t value;
};

struct GpmSupport {
    unsigned version, supported;
};

struct GpmSample {
    Gpu *gpu;
    double time;
    uint64_t pcie_bytes[2];
};

struct GpmMetric {
    unsigned id, status;
    double value;
    char *names[3];
};

struct GpmRequest {
    unsigned version, count;
    GpmSample *older, *newer;
    GpmMetric metrics[];
};

struct Shares {
    double computing = 0;
    double only_communicating = 0;
};

struct PcieLink {
    unsigned generation, width;
};

Gpu gpus[MAX_GPUS];

GpuState &state_of(const Gpu *gpu) { return node().gpus[gpu->index]; }

Shares shares_between(const Gpu *gpu, double from, double to) {
    int64_t first = (from - LAG_SECONDS) * 1e3;
    int64_t ticks = std::max<int64_t>(1, std::lround((to - from) * 1e3));
    int computing = 0;
    int communicating = 0;
    for (int64_t tick = first; tick < first + ticks; tick++) {
        if (state_of(gpu).computing.active_at(tick)) {
            computing++;
        } else if (state_of(gpu).communicating.active_at(tick)) {
            communicating++;
        }
    }
    return {double(computing) / ticks, double(communicating) / ticks};
}

Shares recent_shares(const Gpu *gpu) {
    double time = now();
    return shares_between(gpu, time - WINDOW_SECONDS, time);
}

uint64_t pcie_bytes(Gpu *gpu, Direction direction) {
    uint64_t bytes = state_of(gpu).host_link[direction].crossed_bytes();
    if (!node().settings.has_nvlink) bytes += state_of(gpu).bus[direction].crossed_bytes();
    gpu->pcie_bytes[direction] = std::max(gpu->pcie_bytes[direction], bytes);
    return gpu->pcie_bytes[direction];
}

uint64_t nvlink_bytes(Gpu *gpu, Direction direction) {
    uint64_t bytes = state_of(gpu).bus[direction].crossed_bytes();
    gpu->nvlink_bytes[direction] = std::max(gpu->nvlink_bytes[direction], bytes);
    return gpu->nvlink_bytes[direction];
}

// The slowest link that can carry the node's PCIe rate.
PcieLink pcie_link() {
    PcieLink best{6, 16};
    double best_rate = INFINITY;
    for (unsigned generation = 1; generation <= 6; generation++) {
        for (unsigned width = 1; width <= 16; width *= 2) {
            double rate = width * LANE_BYTES_PER_SECOND[generation - 1];
            if (rate < node().settings.pcie_bytes_per_second || rate >= best_rate) continue;
            best = {generation, width};
            best_rate = rate;
        }
    }
    return best;
}

Status read_field(Gpu *gpu, Field &field) {
    if (field.id == PCIE_TX_BYTES || field.id == PCIE_RX_BYTES) {
        field.type = UNSIGNED_INT;
        field.value = uint32_t(pcie_bytes(gpu, field.id == PCIE_TX_BYTES ? TRANSMIT : RECEIVE));
        return SUCCESS;
    }
    if (node().settings.has_nvlink && (field.id == NVLINK_TX_KIB || field.id == NVLINK_RX_KIB)) {
        field.type = UNSIGNED_LONG_LONG;
        field.value = nvlink_bytes(gpu, field.id == NVLINK_TX_KIB ? TRANSMIT : RECEIVE) / 1024;
        return SUCCESS;
    }
    return NOT_SUPPORTED;
}

Status read_metric(const GpmSample &older, const GpmSample &newer, GpmMetric &metric) {
    if (metric.id == PCIE_TX_MIB || metric.id == PCIE_RX_MIB) {
        Direction direction = metric.id == PCIE_TX_MIB ? TRANSMIT : RECEIVE;
        double bytes = newer.pcie_bytes[direction] - older.pcie_bytes[direction];
        metric.value = bytes / (1 << 20) / (newer.time - older.time);
        return SUCCESS;
    }
    Shares shares = shares_between(newer.gpu, older.time, newer.time);
    if (metric.id == SM_PERCENT) {
        metric.value = 100 * (KERNEL_SM_SHARE * shares.computing +
                              COLLECTIVE_SM_SHARE * shares.only_communicating);
        return SUCCESS;
    }
    if (metric.id == TENSOR_PERCENT) {
        metric.value = 100 * KERNEL_TENSOR_SHARE * shares.computing;
        return SUCCESS;
    }
    return NOT_SUPPORTED;
}

}  // namespace

extern "C" {

Status nvmlInitWithFlags(unsigned) { return SUCCESS; }

Status nvmlInit_v2() { return SUCCESS; }

Status nvmlShutdown() { return SUCCESS; }

const char *nvmlErrorString(Status) { return "error in the simulated NVML"; }

Status nvmlDeviceGetCount_v2(unsigned *count) {
    *count = node().settings.gpus;
    return SUCCESS;
}

Status nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **gpu) {
    if (index >= node().settings.gpus) return INVALID_ARGUMENT;
    gpus[index].index = index;
    *gpu = &gpus[index];
    return SUCCESS;
}

Status nvmlDeviceGetName(Gpu *, char *name, unsigned size) {
    snprintf(name, size, "%s", GPU_NAME);
    return SUCCESS;
}

Status nvmlDeviceGetUUID(Gpu *gpu, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-00000000-0000-0000-0000-%012x", uuid_suffix(gpu->index));
    return SUCCESS;
}

Status nvmlDeviceGetUtilizationRates(Gpu *gpu, unsigned percent[2]) {
    Shares shares = recent_shares(gpu);
    percent[0] = std::lround(100 * (shares.computing + shares.only_communicating));
    percent[1] = std::lround(50 * shares.computing);
    return SUCCESS;
}

Status nvmlDeviceGetEnforcedPowerLimit(Gpu *, unsigned *milliwatts) {
    *milliwatts = LIMIT_MILLIWATTS;
    return SUCCESS;
}

Status nvmlDeviceGetPowerUsage(Gpu *gpu, unsigned *milliwatts) {
    Shares shares = recent_shares(gpu);
    double resting = 1 - shares.computing - shares.only_communicating;
    *milliwatts = LIMIT_MILLIWATTS * (RESTING_POWER_SHARE * resting +
                                      COLLECTIVE_POWER_SHARE * shares.only_communicating +
                                      KERNEL_POWER_SHARE * shares.computing);
    return SUCCESS;
}

Status nvmlDeviceGetMemoryInfo(Gpu *gpu, Memory *memory) {
    uint64_t used = state_of(gpu).used_bytes;
    *memory = {MEMORY_BYTES, MEMORY_BYTES - used, used};
    return SUCCESS;
}

Status nvmlDeviceGetMemoryInfo_v2(Gpu *gpu, MemoryV2 *memory) {
    uint64_t used = state_of(gpu).used_bytes;
    *memory = {memory->version, MEMORY_BYTES, 0, MEMORY_BYTES - used, used};
    return SUCCESS;
}

Status nvmlDeviceGetCurrPcieLinkGeneration(Gpu *, unsigned *generation) {
    *generation = pcie_link().generation;
    return SUCCESS;
}

Status nvmlDeviceGetCurrPcieLinkWidth(Gpu *, unsigned *width) {
    *width = pcie_link().width;
    return SUCCESS;
}

Status nvmlDeviceGetMaxPcieLinkGeneration(Gpu *gpu, unsigned *generation) {
    return nvmlDeviceGetCurrPcieLinkGeneration(gpu, generation);
}

Status nvmlDeviceGetMaxPcieLinkWidth(Gpu *gpu, unsigned *width) {
    return nvmlDeviceGetCurrPcieLinkWidth(gpu, width);
}

Status nvmlDeviceGetFieldValues(Gpu *gpu, int count, Field *fields) {
    for (int i = 0; i < count; i++) fields[i].status = read_field(gpu, fields[i]);
    return SUCCESS;
}

Status nvmlGpmQueryDeviceSupport(Gpu *, GpmSupport *support) {
    support->supported = node().settings.has_gpm;
    return SUCCESS;
}

Status nvmlGpmSampleAlloc(GpmSample **sample) {
    *sample = new GpmSample{};
    return SUCCESS;
}

Status nvmlGpmSampleFree(GpmSample *sample) {
    delete sample;
    return SUCCESS;
}

Status nvmlGpmSampleGet(Gpu *gpu, GpmSample *sample) {
    *sample = {gpu, now(), {pcie_bytes(gpu, TRANSMIT), pcie_bytes(gpu, RECEIVE)}};
    return SUCCESS;
}

Status nvmlGpmMetricsGet(GpmRequest *request) {
    if (!request->older->gpu || request->older->gpu != request->newer->gpu) return INVALID_ARGUMENT;
    for (unsigned i = 0; i < request->count; i++) {
        GpmMetric &metric = request->metrics[i];
        metric.status = read_metric(*request->older, *request->newer, metric);
    }
    return SUCCESS;
}

}  // extern "C"

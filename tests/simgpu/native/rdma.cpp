#include "rdma.h"

#include <sys/file.h>

#include <mutex>
#include <string>

namespace {

constexpr int BYTES_PER_WORD = 4;
constexpr int BYTES_PER_WAIT_TICK = 8;  // A tick is the time to send these at the rated speed.

class CounterFile {
public:
    explicit CounterFile(const char *name) {
        std::string port = getenv("SIMGPU_RDMA_PORT");
        file = open((port + "/counters/" + name).c_str(), O_WRONLY | O_CLOEXEC);
    }

    // The count is read under the locks, so that no rank or thread writes an older one.
    template <typename Read>
    void update(Read read_count) {
        std::lock_guard lock(mutex);
        flock(file, LOCK_EX);
        std::string text = std::to_string(read_count()) + "\n";
        if (pwrite(file, text.data(), text.size(), 0) < 0) perror("simulated RDMA port");
        flock(file, LOCK_UN);
    }

private:
    int file;
    std::mutex mutex;
};

}  // namespace

void update_rdma_counters(Direction direction, size_t bytes, double bytes_per_second) {
    static CounterFile data[] = {CounterFile("port_xmit_data"), CounterFile("port_rcv_data")};
    static CounterFile wait("port_xmit_wait");
    NodeState &state = node();
    Link &link = state.rdma_port[direction];
    data[direction].update([&] { return link.booked_bytes() / BYTES_PER_WORD; });
    double slowdown = state.settings.rdma_rated_bytes_per_second / bytes_per_second;
    if (direction == TRANSMIT && slowdown > 1) {
        state.rdma_wait_ticks += uint64_t(bytes * (slowdown - 1)) / BYTES_PER_WAIT_TICK;
        wait.update([&] { return state.rdma_wait_ticks.load(); });
    }
}

#include "communicators.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/un.h>

#include <cstring>
#include <thread>

#include "devices.h"
#include "state.h"

namespace {

// How to reach a rank.
struct Contact {
    int node;
    bool has_rdma;
    sockaddr_in tcp;
    sockaddr_un local;  // A path, because hosts share files but not abstract sockets.
};

struct Introduction {
    int rank;
    int size;
    Contact contact;
};

template <typename Address>
int listen_at(Address &address, int family) {
    auto *generic = reinterpret_cast<sockaddr *>(&address);
    socklen_t size = sizeof address;
    int listener = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(listener, generic, size) || listen(listener, SOMAXCONN)) {
        perror("simulated NCCL cannot listen; check the node's address");
        abort();
    }
    getsockname(listener, generic, &size);
    return listener;
}

int listen_on_tcp(sockaddr_in &address) {
    const char *host = getenv("SIMGPU_ADDRESS");
    address = {AF_INET, 0, {inet_addr(host ? host : "127.0.0.1")}};
    return listen_at(address, AF_INET);
}

int without_delay(int socket) {
    int on = 1;
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return socket;
}

// A socket that failed to connect fails on its first use.
template <typename Address>
int connect_to(const Address &address, int family) {
    int connection = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    connect(connection, reinterpret_cast<const sockaddr *>(&address), sizeof address);
    return without_delay(connection);
}

int accept_from(int listener) {
    return without_delay(TEMP_FAILURE_RETRY(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)));
}

bool send_all(int socket, const void *data, ssize_t bytes) {
    return TEMP_FAILURE_RETRY(send(socket, data, bytes, MSG_NOSIGNAL)) == bytes;
}

bool receive_all(int socket, void *data, ssize_t bytes) {
    return TEMP_FAILURE_RETRY(recv(socket, data, bytes, MSG_WAITALL)) == bytes;
}

// Listens while a communicator is being made.
class Endpoint {
public:
    Contact contact{};

    Endpoint() {
        static std::atomic<int> serial;
        contact.node = node().settings.number;
        contact.has_rdma = node().settings.rdma_bytes_per_second > 0;
        contact.local.sun_family = AF_UNIX;
        char *path = contact.local.sun_path;
        snprintf(path, sizeof contact.local.sun_path, "/tmp/simgpu-%d-%d", getpid(), serial++);
        unlink(path);
        tcp_listener = listen_on_tcp(contact.tcp);
        local_listener = listen_at(contact.local, AF_UNIX);
    }

    ~Endpoint() {
        unlink(contact.local.sun_path);
        close(tcp_listener);
        close(local_listener);
    }

    ncclResult_t connect_all(int rank, const std::vector<Contact> &contacts, ncclComm_t *made) {
        int size = contacts.size();
        std::vector<Peer> peers(size);
        for (int other = 0; other < size; other++) {
            if (other == rank) continue;
            Peer &peer = peers[other];
            peer.route = route_to(contacts[other]);
            peer.outgoing = peer.route == Route::TCP ? connect_to(contacts[other].tcp, AF_INET)
                                                     : connect_to(contacts[other].local, AF_UNIX);
            if (!send_all(peer.outgoing, &rank, sizeof rank)) return ncclSystemError;
        }
        for (int other = 0; other < size; other++) {
            if (other == rank) continue;
            bool on_tcp = peers[other].route == Route::TCP;
            int socket = accept_from(on_tcp ? tcp_listener : local_listener);
            int caller;
            if (!receive_all(socket, &caller, sizeof caller)) return ncclSystemError;
            peers.at(caller).incoming = socket;
        }
        *made = new ncclComm{rank, size, current_gpu(), peers};
        return ncclSuccess;
    }

private:
    int tcp_listener;
    int local_listener;

    Route route_to(const Contact &other) const {
        if (other.node == contact.node) return Route::BUS;
        return other.has_rdma && contact.has_rdma ? Route::RDMA : Route::TCP;
    }
};

// Collects every rank's contact, and sends each of them the list.
void introduce_ranks(int listener) {
    std::vector<int> sockets;
    std::vector<Contact> contacts;
    do {
        Introduction introduction;
        sockets.push_back(accept_from(listener));
        if (!receive_all(sockets.back(), &introduction, sizeof introduction)) break;
        contacts.resize(introduction.size);
        contacts.at(introduction.rank) = introduction.contact;
    } while (sockets.size() < contacts.size());
    for (int socket : sockets) {
        send_all(socket, contacts.data(), contacts.size() * sizeof(Contact));
        close(socket);
    }
    close(listener);
}

}  // namespace

double ncclComm::run(const std::vector<Transfer> &transfers, double start) {
    if (error == ncclSuccess) {
        if (std::optional<double> end = run_transfers(gpu, transfers, start)) return *end;
    }
    error = ncclRemoteError;
    return now();
}

std::vector<Transfer> ncclComm::with_all(const void *mine, void *all, size_t bytes) const {
    std::vector<Transfer> transfers;
    for (int other = 0; other < size; other++) {
        if (other == rank) continue;
        transfers.push_back({&peers[other], true, bytes, const_cast<void *>(mine)});
        transfers.push_back({&peers[other], false, bytes, (char *)all + other * bytes});
    }
    return transfers;
}

extern "C" {

// The id is the address at which the ranks meet.
ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    sockaddr_in address;
    std::thread(introduce_ranks, listen_on_tcp(address)).detach();
    *id = {};
    memcpy(id, &address, sizeof address);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *made, int size, ncclUniqueId id, int rank) {
    sockaddr_in address;
    memcpy(&address, &id, sizeof address);
    Endpoint endpoint;
    Introduction introduction{rank, size, endpoint.contact};
    std::vector<Contact> contacts(size);
    int socket = connect_to(address, AF_INET);
    bool met = send_all(socket, &introduction, sizeof introduction) &&
               receive_all(socket, contacts.data(), size * sizeof(Contact));
    close(socket);
    return met ? endpoint.connect_all(rank, contacts, made) : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *) {
    return ncclCommInitRank(made, size, id, rank);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t *made, int size, int rank, int, ncclUniqueId *ids,
                                      ncclConfig_t *) {
    return ncclCommInitRank(made, size, ids[0], rank);
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *made,
                           ncclConfig_t *) {
    struct Choice {
        int color;
        int key;
        int parent_rank;
        Contact contact;
    };
    Endpoint endpoint;
    Choice mine{color, key, parent->rank, endpoint.contact};
    std::vector<Choice> choices(parent->size, mine);
    wait_for(parent->sequence);
    parent->run(parent->with_all(&mine, choices.data(), sizeof mine), now());
    *made = nullptr;
    if (parent->error != ncclSuccess || color == NCCL_SPLIT_NOCOLOR) return parent->error;
    auto by_key = [](const Choice &left, const Choice &right) { return left.key < right.key; };
    std::stable_sort(choices.begin(), choices.end(), by_key);
    std::vector<Contact> contacts;
    int rank = 0;
    for (const Choice &choice : choices) {
        if (choice.parent_rank == parent->rank) rank = contacts.size();
        if (choice.color == color) contacts.push_back(choice.contact);
    }
    return endpoint.connect_all(rank, contacts, made);
}

ncclResult_t ncclCommCount(const ncclComm_t comm, int *size) {
    *size = comm->size;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(const ncclComm_t comm, int *rank) {
    *rank = comm->rank;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
    *error = comm->error;
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    wait_for(comm->sequence);
    return ncclSuccess;
}

// Ends the transfers under way. The communicator stays, since queued operations refer to it.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
    for (const Peer &peer : comm->peers) {
        shutdown(peer.outgoing, SHUT_RDWR);
        shutdown(peer.incoming, SHUT_RDWR);
    }
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) { return ncclCommFinalize(comm); }

ncclResult_t ncclCommRegister(const ncclComm_t, void *buffer, size_t, void **handle) {
    *handle = buffer;
    return ncclSuccess;
}

ncclResult_t ncclCommDeregister(const ncclComm_t, void *) { return ncclSuccess; }

}  // extern "C"

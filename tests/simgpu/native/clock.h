// Times are seconds on the monotonic clock, which all hosts of the testbed share.
#pragma once
#include <cerrno>
#include <ctime>

inline double now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

inline timespec to_timespec(double seconds) {
    time_t whole = seconds;
    return {whole, long((seconds - whole) * 1e9)};
}

inline void sleep_until(double time) {
    timespec until = to_timespec(time);
    while (time > now() && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, 0) == EINTR) {
    }
}

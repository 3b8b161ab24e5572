// Shares numbered tasks among threads by work stealing. Each thread works forward through a range
// of its own, so that what it has prefetched is what it needs next.
#pragma once

#include "kernels.h"
#include "portable.h"

#include <atomic>
#include <new>

namespace tiller {

class Shares {
  public:
    // What the shares take of the start of ggml's work buffer.
    static size_t work_size(int threads) { return (threads + 1) * sizeof(Slot); }

    Shares(const ggml_compute_params *params, int64_t tasks)
        : slots(work_of<Slot>(params)), pool(params->pool), thread(params->thread),
          threads(params->threads) {
        const Range own = {int32_t(tasks * thread / threads),
                           int32_t(tasks * (thread + 1) / threads)};
        new (slots + thread) Slot{own};
    }

    template <class Item> Item *rest_of_work() const {
        return reinterpret_cast<Item *>(slots + threads);
    }

    // Waits for all the threads, and then calls `work` with each task that falls to this one.
    template <class Work> void run(Work work) {
        ggml_barrier(pool);
        std::atomic<Range> &own = slots[thread].range;
        for (Range range = own; range.first < range.end || steal(range);) {
            // A quarter at a time, since an atomic operation waits for all outputs to be written.
            const Range rest = {range.first + (range.end - range.first + 3) / 4, range.end};
            if (own.compare_exchange_weak(range, rest)) {
                for (int32_t task = range.first; task < rest.first; task++) {
                    work(task);
                }
                range = own;
            }
        }
    }

  private:
    struct alignas(8) Range {
        int32_t first, end;
    };
    struct alignas(CACHE_LINE) Slot {
        std::atomic<Range> range;
    };

    Slot *slots;
    ggml_threadpool *pool;
    int thread, threads;

    // Makes the later half of another thread's range this thread's own.
    bool steal(Range &stolen) {
        for (int i = 1; i < threads; i++) {
            std::atomic<Range> &other = slots[(thread + i) % threads].range;
            for (Range range = other; range.end - range.first > 1;) {
                const int32_t middle = range.end - (range.end - range.first) / 2;
                if (other.compare_exchange_weak(range, {range.first, middle})) {
                    slots[thread].range = stolen = {middle, range.end};
                    return true;
                }
            }
        }
        return false;
    }
};

} // namespace tiller

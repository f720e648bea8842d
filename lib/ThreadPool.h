// The threads on which the CPU backend runs blocks.

#ifndef TILEC_THREADPOOL_H
#define TILEC_THREADPOOL_H

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>

namespace tilec {

class ThreadPool {
public:
  /// The process's pool. It is never destroyed, and a forked child, which has none of its threads, gets a new one.
  static ThreadPool &shared() {
    static ThreadPool *pool = (pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; }), new ThreadPool);
    return *pool;
  }

  /// Calls `work` here, and on up to `threads - 1` workers that are free before it returns. Then waits for those.
  void run(unsigned threads, const std::function<void()> &work) {
    std::unique_lock owner(inUse, std::defer_lock);
    if (threads < 2 || !owner.try_lock())
      return work();
    grow(threads - 1);
    offer(&work, threads - 1);
    offered.notify_all();
    work();
    offer(nullptr, 0);
    if (!spinUntil([&] { return working == 0; })) {
      std::unique_lock lock(state);
      finished.wait(lock, [&] { return working == 0; });
    }
  }

private:
  /// Waking a thread takes longer than many kernels do, so a thread stays awake this long before it sleeps.
  static constexpr std::chrono::microseconds kSpin{100};

  template <typename Condition> static bool spinUntil(Condition holds) {
    for (auto end = std::chrono::steady_clock::now() + kSpin; !holds(); std::this_thread::yield())
      if (std::chrono::steady_clock::now() > end)
        return false;
    return true;
  }

  void grow(unsigned wanted) {
    try {
      for (; workers < wanted; ++workers)
        std::thread([this] { serve(); }).detach();
    } catch (const std::system_error &) {
      // The work gets done with the threads that the system allows.
    }
  }

  void offer(const std::function<void()> *work, unsigned count) {
    std::lock_guard lock(state);
    job = work;
    seats = count;
  }

  [[noreturn]] void serve() {
    for (;;) {
      spinUntil([&] { return seats != 0; });
      std::unique_lock lock(state);
      offered.wait(lock, [&] { return seats != 0; });
      --seats;
      ++working;
      const std::function<void()> &work = *job;
      lock.unlock();
      work();
      lock.lock();
      if (--working == 0)
        finished.notify_one();
    }
  }

  std::mutex inUse, state;
  std::condition_variable offered, finished;
  const std::function<void()> *job = nullptr;
  std::atomic<unsigned> seats{0}, working{0};
  unsigned workers = 0;
};

} // namespace tilec

#endif

#include "runtime/devices/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>

#include "runtime/devices/os.h"
#include "support/status.h"

namespace lathe {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr int kMaxThreads = 1024;
// Longer than the usual gap between stages. After it, a waiting thread offers its core to others.
constexpr Clock::duration kYieldAfter = 100us;
// Longer than sampling a token takes.
constexpr Clock::duration kSleepAfter = 3ms;
// Two cache lines, as CPUs fetch them in pairs.
constexpr size_t kApart = 128;
constexpr int64_t kStop = std::numeric_limits<int64_t>::max();

// One thread's run of tickets. Tasks get tickets that count on from loop to loop, so neither bound
// ever falls. A thread that stalls in Claim and resumes some loops later thus either fails or holds
// a task of the current loop, and no loop has to wait for the workers to leave it.
struct alignas(kApart) Share {
  void Assign(int64_t first, int64_t last) {
    next.store(first, std::memory_order_relaxed);
    end.store(last, std::memory_order_release);
  }

  std::optional<int64_t> Claim() {
    int64_t ticket = next.load(std::memory_order_relaxed);
    while (ticket < end.load(std::memory_order_acquire)) {
      if (next.compare_exchange_weak(ticket, ticket + 1, std::memory_order_relaxed)) return ticket;
    }
    return std::nullopt;
  }

  std::atomic<int64_t> next = 0;
  std::atomic<int64_t> end = 0;
};

}  // namespace

absl::StatusOr<ThreadCount> ChooseThreadCount(int requested) {
  if (requested < 0 || requested > kMaxThreads) {
    return Invalid("cannot run ", requested, " threads; give -t a number from 1 to ", kMaxThreads);
  }
  const auto choose = [](int count, const char* why) {
    return ThreadCount{count, {"threads", Cat(count), why}};
  };
  if (requested > 0) return choose(requested, "as asked");
  const int cpus = std::min(AllowedCpuCount(), kMaxThreads);
  if (const auto quota = ReadContainerLimits().cpus; quota && *quota < cpus) {
    return choose(*quota, "the container's CPU quota, rounded down");
  }
  return choose(cpus, "one for each CPU that this process may use");
}

struct ThreadPool::State {
  explicit State(int threads)
      : shares(threads), yield_after(threads > AllowedCpuCount() ? 0us : kYieldAfter) {}

  // Returns false if `patience` runs out first.
  template <typename Condition>
  bool SpinUntil(Condition condition, Clock::duration patience) const {
    Clock::time_point start;  // Most waits are over before the clock is read.
    while (true) {
      for (int spin = 0; spin < 32; ++spin) {
        if (condition()) return true;
        __builtin_ia32_pause();
      }
      const Clock::time_point now = Clock::now();
      if (start == Clock::time_point()) start = now;
      if (now - start > patience) return false;
      if (now - start >= yield_after) std::this_thread::yield();
    }
  }

  // Empties the thread's own share and then the others', until the tickets below `goal` are done.
  void Work(int thread, int64_t goal) {
    for (size_t i = 0; i < shares.size(); ++i) {
      Share& share = shares[(thread + i) % shares.size()];
      int64_t count = 0;
      for (; const auto ticket = share.Claim(); ++count) (*body)(*ticket - first_ticket, thread);
      const int64_t total = count > 0 ? finished.fetch_add(count) + count : finished.load();
      if (total >= goal) return;
    }
  }

  void Serve(int thread) {
    for (int64_t seen = 0;;) {
      const auto has_news = [&] { return issued.load() != seen; };
      if (!SpinUntil(has_news, kSleepAfter)) {
        std::unique_lock lock(mutex);
        wake.wait(lock, [&] {
          // Before the check, so that either this sees the news or Publish sees the sleeper.
          has_sleepers.store(true);
          return has_news();
        });
      }
      seen = issued.load();
      if (seen == kStop) return;
      Work(thread, seen);
    }
  }

  void Publish(int64_t tickets) {
    issued.store(tickets);
    if (!has_sleepers.load()) return;
    {
      const std::lock_guard lock(mutex);
      has_sleepers.store(false);
    }
    wake.notify_all();
  }

  // The current loop. Only a thread that holds a ticket may read `body` and `first_ticket`.
  alignas(kApart) std::atomic<int64_t> issued = 0;
  const Body* body = nullptr;
  int64_t first_ticket = 0;

  alignas(kApart) std::atomic<int64_t> finished = 0;

  alignas(kApart) std::vector<Share> shares;
  const Clock::duration yield_after;
  std::vector<std::thread> workers;
  std::atomic<bool> has_sleepers = false;
  std::mutex mutex;
  std::condition_variable wake;
};

ThreadPool::ThreadPool(std::unique_ptr<State> state) : state_(std::move(state)) {}

absl::StatusOr<std::unique_ptr<ThreadPool>> ThreadPool::Create(int threads) {
  std::unique_ptr<ThreadPool> pool(new ThreadPool(std::make_unique<State>(std::max(threads, 1))));
  State* state = pool->state_.get();
  try {
    for (int i = 1; i < threads; ++i) state->workers.emplace_back(&State::Serve, state, i);
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        Cat("cannot start ", threads, " threads: ", error.what(), "; ask for fewer with -t"));
  }
  return pool;
}

ThreadPool::~ThreadPool() {
  state_->Publish(kStop);
  for (std::thread& worker : state_->workers) worker.join();
}

int ThreadPool::size() const { return static_cast<int>(state_->shares.size()); }

void ThreadPool::Run(int64_t tasks, Body body) {
  const int threads = size();
  if (tasks <= 1 || threads == 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  State& state = *state_;
  const int64_t first = state.issued.load(std::memory_order_relaxed);
  const int64_t goal = first + tasks;
  state.body = &body;
  state.first_ticket = first;
  // The first threads get the odd tasks, since the caller starts soonest.
  const auto bound = [&](int64_t i) {
    return first + i * (tasks / threads) + std::min(i, tasks % threads);
  };
  for (int i = 0; i < threads; ++i) state.shares[i].Assign(bound(i), bound(i + 1));
  state.Publish(goal);
  state.Work(0, goal);
  state.SpinUntil([&] { return state.finished.load() == goal; }, Clock::duration::max());
}

}  // namespace lathe

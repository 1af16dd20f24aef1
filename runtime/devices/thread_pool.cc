#include "runtime/devices/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <limits>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/devices/os.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr int kMaxThreads = 1024;
constexpr int kManyCores = 8;
// Longer than the usual gap between stages. After it, a waiting thread offers its core to others.
constexpr Clock::duration kYieldAfter = 100us;
// Longer than sampling a token takes.
constexpr Clock::duration kSleepAfter = 3ms;
// Two cache lines, as CPUs fetch them in pairs.
constexpr size_t kApart = 128;
constexpr int64_t kStop = std::numeric_limits<int64_t>::max();
// Threads finish and steal in teams of this size first, so no counter has many writers.
constexpr int kTeam = 8;
// Each thread wakes so many others.
constexpr int kChildren = 4;

// Tasks get tickets that count on from loop to loop. So a thread that stalls and resumes some loops
// later finds its loop's tickets gone, and no loop has to wait for the workers to leave it.
struct Loop {
  Loop(int64_t first, int64_t goal, size_t pool)
      : first(first),
        goal(goal),
        threads(
            static_cast<int>(std::clamp<int64_t>(goal - first, 0, static_cast<int64_t>(pool)))) {}

  // Where a thread's run of tickets starts. The first get the odd ones, as the caller starts
  // soonest.
  int64_t Start(int thread) const {
    const int64_t tasks = goal - first;
    if (thread >= threads) return goal;
    return first + thread * (tasks / threads) + std::min<int64_t>(thread, tasks % threads);
  }

  int64_t first;
  int64_t goal;
  int threads;  // Those that take part. The others only read that there is a loop.
};

struct Seat {
  // The next ticket of the thread's run from `begin` to `end`.
  std::optional<int64_t> Claim(int64_t begin, int64_t end) {
    int64_t seen = next.load(std::memory_order_relaxed);
    for (int64_t ticket; (ticket = std::max(seen, begin)) < end;) {
      if (next.compare_exchange_weak(seen, ticket + 1, std::memory_order_relaxed)) return ticket;
    }
    return std::nullopt;
  }

  template <typename Condition>
  void SleepUnless(Condition has_work) {
    std::unique_lock lock(mutex);
    // Before the check, so that either this sees the work or Wake sees the sleeper.
    asleep.store(true);
    if (has_work()) asleep.store(false);
    bell.wait(lock, [&] { return !asleep.load(); });
  }

  void Wake() {
    if (!asleep.load()) return;
    {
      const std::lock_guard lock(mutex);
      asleep.store(false);
    }
    bell.notify_one();
  }

  alignas(kApart) std::atomic<int64_t> next = 0;
  alignas(kApart) std::atomic<bool> asleep = false;
  std::mutex mutex;
  std::condition_variable bell;
};

struct Team {
  alignas(kApart) std::atomic<int64_t> finished = 0;  // Of its members' tickets, in this loop.
  alignas(kApart) std::atomic<int64_t> emptied = 0;   // The goal of a loop that has none to claim.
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
  const std::vector<int> allowed = AllowedCpus();
  const int cpus = std::min<int>(allowed.size(), kMaxThreads);
  const int cores = std::min(CountCores(allowed), kMaxThreads);
  // A few cores cannot saturate the memory. With many, their second threads only add to the waits.
  const int count = cores >= kManyCores ? cores : cpus;
  if (const auto quota = ReadContainerLimits().cpus; quota && *quota < count) {
    return choose(*quota, "the container's CPU quota, rounded down");
  }
  return choose(count, count == cpus ? "one for each CPU that this process may use"
                                     : "one for each core that this process may use, leaving out "
                                       "hyperthreads and very slow cores");
}

struct ThreadPool::State {
  explicit State(int threads)
      : seats(threads),
        teams(CeilDiv(threads, kTeam)),
        yield_after(threads > std::ssize(AllowedCpus()) ? 0us : kYieldAfter) {}

  // Returns false if `patience` runs out first.
  template <typename Condition>
  bool SpinUntil(Condition condition, Clock::duration patience) const {
    Clock::time_point start;  // Most waits are over before the clock is read.
    while (true) {
      for (int spin = 0; spin < 32; ++spin) {
        if (condition()) return true;
#ifdef __aarch64__
        __builtin_arm_isb(15);  // Most cores take no time over `yield`.
#else
        __builtin_ia32_pause();
#endif
      }
      const Clock::time_point now = Clock::now();
      if (start == Clock::time_point()) start = now;
      if (now - start > patience) return false;
      if (now - start >= yield_after) std::this_thread::yield();
    }
  }

  // If the next loop begins between the two reads, this one has no threads.
  Loop Current() const {
    const int64_t goal = issued.load();
    return {first_ticket.load(std::memory_order_relaxed), goal, seats.size()};
  }

  // The loop goes on after an exception, since other threads may be using the caller's stack.
  void Call(int64_t task, int thread) {
    try {
      (*body)(task, thread);
    } catch (const std::exception&) {
      if (!threw.exchange(true)) exception = std::current_exception();
    }
  }

  // Takes what is left of one team's runs.
  void Empty(int index, const Loop& loop, int thread) {
    Team& team = teams[index];
    const int first = index * kTeam;
    const int members = std::min(kTeam, loop.threads - first);
    const int64_t tickets = loop.Start(first + members) - loop.Start(first);
    int64_t count = 0;
    for (int i = 0; i < members && team.emptied.load(std::memory_order_relaxed) < loop.goal; ++i) {
      const int owner = first + (thread % kTeam + i) % members;
      const int64_t begin = loop.Start(owner);
      const int64_t end = loop.Start(owner + 1);
      for (; const auto ticket = seats[owner].Claim(begin, end); ++count) {
        Call(*ticket - loop.first, thread);
      }
      if (i + 1 == members) team.emptied.store(loop.goal, std::memory_order_relaxed);
    }
    if (count == 0 || team.finished.fetch_add(count) + count < tickets) return;
    team.finished.store(0, std::memory_order_relaxed);
    finished.fetch_add(tickets);
  }

  // The thread's own run comes first, then its team's, then the other teams'.
  void Work(const Loop& loop, int thread) {
    for (int child = thread * kChildren + 1;
         child <= (thread + 1) * kChildren && child < loop.threads; ++child) {
      seats[child].Wake();
    }
    const int count = CeilDiv(loop.threads, kTeam);
    for (int i = 0; i < count; ++i) Empty((thread / kTeam + i) % count, loop, thread);
  }

  void Serve(int thread) {
    Loop loop(0, 0, 0);
    for (int64_t done = 0;; done = loop.goal) {
      const auto has_work = [&] {
        loop = Current();
        return loop.goal == kStop || (loop.goal != done && thread < loop.threads);
      };
      while (!SpinUntil(has_work, kSleepAfter)) seats[thread].SleepUnless(has_work);
      if (loop.goal == kStop) return;
      Work(loop, thread);
    }
  }

  // The current loop: the one line that the caller writes to start it. Only a thread that holds a
  // ticket may read `body`.
  alignas(kApart) std::atomic<int64_t> issued = 0;
  std::atomic<int64_t> first_ticket = 0;
  const Body* body = nullptr;

  alignas(kApart) std::atomic<int64_t> finished = 0;
  std::atomic<bool> threw = false;
  std::exception_ptr exception;  // The loop's first, such as a failed allocation.

  alignas(kApart) std::vector<Seat> seats;
  std::vector<Team> teams;
  const Clock::duration yield_after;
  std::vector<std::thread> workers;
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
  state_->issued.store(kStop);
  for (Seat& seat : state_->seats) seat.Wake();
  for (std::thread& worker : state_->workers) worker.join();
}

int ThreadPool::size() const { return static_cast<int>(state_->seats.size()); }

void ThreadPool::Run(int64_t tasks, Body body) {
  const int threads = size();
  if (tasks <= 1 || threads == 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  State& state = *state_;
  const int64_t first = state.issued.load(std::memory_order_relaxed);
  const Loop loop(first, first + tasks, threads);
  state.body = &body;
  state.first_ticket.store(first, std::memory_order_relaxed);
  state.issued.store(loop.goal);
  state.Work(loop, 0);
  state.SpinUntil([&] { return state.finished.load() == loop.goal; }, Clock::duration::max());
  if (!state.exception) return;
  state.threw = false;
  std::rethrow_exception(std::exchange(state.exception, nullptr));
}

}  // namespace lathe

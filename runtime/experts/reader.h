// Threads that do nothing but read, so that the disk has work while the others compute.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/experts/read_trial.h"
#include "support/files.h"

namespace lathe {

// Its methods are for one thread at a time.
class Reader {
 public:
  // Both `from` and `to` start at a block, and `to` has room for whole blocks.
  struct Read {
    const MappedFile* file = nullptr;
    Bytes from;
    std::byte* to = nullptr;
  };

  // Reads that run side by side. From Start until it is Done, it and its memory are the reader's.
  class Job {
   public:
    std::vector<Read> reads;
    absl::Status status;  // The first failure.

   private:
    friend class Reader;
    size_t advised_ = 0;
    size_t begun_ = 0;
    size_t left_ = 0;  // To begin or to end.
  };

  // A hint's reads begin only while no demand has any left.
  enum class Priority : uint8_t { kDemand, kHint };

  struct Counts {
    int64_t bytes = 0;
    int64_t direct_bytes = 0;
    int64_t advised_bytes = 0;
  };

  // `ways` is as for ReadTrial. With `evict`, what has been read does not stay in the page cache.
  static absl::StatusOr<std::unique_ptr<Reader>> Create(std::vector<ReadWay> ways, bool evict);
  // Waits for the reads that have begun.
  ~Reader();

  void Start(Job& job, Priority priority);
  // Each of these says whether any of the job's reads had begun.
  bool Promote(Job& job);  // From a hint to a demand.
  bool Cancel(Job& job);   // It is Done once those have ended.

  bool Done(const Job& job) const;
  // How many jobs have become Done by a read's end, and a wait for more than that.
  int64_t finished() const;
  void WaitBeyond(int64_t finished) const;

  Counts counts() const;  // Since Create.

 private:
  using Clock = std::chrono::steady_clock;

  Reader(std::vector<ReadWay> ways, bool evict) : evict_(evict), trial_(std::move(ways)) {}
  void Serve();
  // The rest need the lock.
  std::deque<Job*>* QueueToServe();
  std::vector<Read> TakeUnadvised();
  double Share();

  const bool evict_;
  mutable std::mutex mutex_;
  std::condition_variable work_;
  mutable std::condition_variable progress_;
  std::deque<Job*> demands_;  // Those with reads yet to begin.
  std::deque<Job*> hints_;
  int running_demands_ = 0;
  int running_hints_ = 0;
  int64_t finished_ = 0;
  bool stop_ = false;
  Counts counts_;
  ReadTrial trial_;
  double share_ = 0;
  Clock::time_point shared_until_;
  std::vector<std::thread> threads_;
};

}  // namespace lathe

#include "runtime/experts/reader.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "runtime/devices/os.h"
#include "support/status.h"

namespace lathe {
namespace {

// The system cuts each read into requests of its own, so a few reads fill a disk's queue.
constexpr int kThreads = 8;
// A read cannot be called back, and a demand that comes after it must share the disk.
constexpr int kMostRunningHints = 3;

}  // namespace

absl::StatusOr<std::unique_ptr<Reader>> Reader::Create(std::vector<ReadWay> ways, bool evict) {
  std::unique_ptr<Reader> reader(new Reader(std::move(ways), evict));
  try {
    for (int i = 0; i < kThreads; ++i) reader->threads_.emplace_back(&Reader::Serve, reader.get());
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(Cat("cannot start ", kThreads, " threads to read experts: ",
                                            error.what(), "; raise the limit on processes"));
  }
  return reader;
}

Reader::~Reader() {
  {
    const std::lock_guard lock(mutex_);
    stop_ = true;
  }
  work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Reader::Start(Job& job, Priority priority) {
  {
    const std::lock_guard lock(mutex_);
    job.status = absl::OkStatus();
    job.advised_ = job.begun_ = 0;
    job.left_ = job.reads.size();
    if (job.reads.empty()) return;
    (priority == Priority::kDemand ? demands_ : hints_).push_back(&job);
    if (QueueToServe() == nullptr) return;
  }
  work_.notify_one();
}

bool Reader::Promote(Job& job) {
  const std::lock_guard lock(mutex_);
  if (std::erase(hints_, &job) > 0) {
    demands_.push_back(&job);
    work_.notify_one();
  }
  return job.begun_ > 0;
}

bool Reader::Cancel(Job& job) {
  const std::lock_guard lock(mutex_);
  if (std::erase(hints_, &job) + std::erase(demands_, &job) > 0) {
    job.left_ -= job.reads.size() - job.begun_;
  }
  return job.begun_ > 0;
}

bool Reader::Done(const Job& job) const {
  const std::lock_guard lock(mutex_);
  return job.left_ == 0;
}

int64_t Reader::finished() const {
  const std::lock_guard lock(mutex_);
  return finished_;
}

void Reader::WaitBeyond(int64_t finished) const {
  std::unique_lock lock(mutex_);
  progress_.wait(lock, [&] { return finished_ > finished; });
}

Reader::Counts Reader::counts() const {
  const std::lock_guard lock(mutex_);
  return counts_;
}

std::deque<Reader::Job*>* Reader::QueueToServe() {
  if (!demands_.empty()) return &demands_;
  const bool spare = running_demands_ == 0 && running_hints_ < kMostRunningHints;
  return spare && !hints_.empty() ? &hints_ : nullptr;
}

// Advice reaches no further than the queue, which the caller's buffers bound.
std::vector<Reader::Read> Reader::TakeUnadvised() {
  std::vector<Read> reads;
  for (Job* job : demands_) {
    for (size_t i = std::max(job->advised_, job->begun_); i < job->reads.size(); ++i) {
      reads.push_back(job->reads[i]);
      counts_.advised_bytes += std::ssize(job->reads[i].from);
    }
    job->advised_ = job->reads.size();
  }
  return reads;
}

// A clock that runs slower the more reads run, so that their times add up to the disk's busy time.
// It must be read before their number changes.
double Reader::Share() {
  const Clock::time_point now = Clock::now();
  if (const int running = running_demands_ + running_hints_; running > 0) {
    share_ += std::chrono::duration<double>(now - shared_until_).count() / running;
  }
  shared_until_ = now;
  return share_;
}

void Reader::Serve() {
  RunInShortTurns();
  std::unique_lock lock(mutex_);
  while (true) {
    work_.wait(lock, [&] { return stop_ || QueueToServe() != nullptr; });
    if (stop_) return;
    std::deque<Job*>& queue = *QueueToServe();
    int& running = &queue == &demands_ ? running_demands_ : running_hints_;
    const ReadWay way = trial_.Next();
    const std::vector<Read> advice =
        way == ReadWay::kAdvised ? TakeUnadvised() : std::vector<Read>();
    Job& job = *queue.front();
    const auto [file, from, to] = job.reads[job.begun_++];
    if (job.begun_ == job.reads.size()) queue.pop_front();
    const double start = Share();
    ++running;
    // Each thread wakes the next, which spares the computing thread that work.
    const bool more = QueueToServe() != nullptr;
    lock.unlock();

    if (more) work_.notify_one();
    for (const Read& later : advice) later.file->Advise(later.from);
    const bool direct = way == ReadWay::kDirect;
    const absl::Status status = direct ? file->ReadDirectly(from, to) : file->Read(from, to);
    if (evict_ && !direct) file->Evict(from);

    lock.lock();
    const double seconds = Share() - start;
    --running;
    if (status.ok()) trial_.Record(way, std::ssize(from), seconds);
    counts_.bytes += std::ssize(from);
    if (direct) counts_.direct_bytes += std::ssize(from);
    job.status.Update(status);
    if (--job.left_ == 0) {
      ++finished_;
      progress_.notify_one();
    }
  }
}

}  // namespace lathe

/* Preloaded, this makes chosen calls into the C library go wrong. shim.py gives it its orders. */
#define _GNU_SOURCE

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum Kind { kDisk = 1, kNew, kMalloc, kMapping, kThread };

/* A file that the test maps too, and may change at any time. */
static struct {
  _Atomic int64_t calls; /* Of this kind, so far. */
  int64_t kind;
  int64_t first, end; /* The calls that go wrong. */
  int64_t error;      /* What they fail with, or 0 if they succeed after the signal. */
  int64_t signal;
  int64_t least_bytes; /* Smaller allocations do not count. */
  int64_t plain_disk;  /* It has no locks, symbolic links or nameless files. */
  int64_t shared_disk; /* It has no nameless files. */
}* orders;

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static bool fails(enum Kind kind) {
  if (orders == NULL || orders->kind != kind) return false;
  const int64_t call = orders->calls++;
  if (call < orders->first || call >= orders->end) return false;
  if (orders->signal != 0) raise((int)orders->signal);
  if (orders->error != 0) errno = (int)orders->error;
  return orders->error != 0;
}

static int refuse(int error) {
  errno = error;
  return -1;
}

/* ---- The orders hold from main on, after the libraries' constructors. ---- */

typedef int Main(int, char**, char**);
static Main* real_main;

static int main_under_orders(int count, char** arguments, char** environment) {
  const int file = open(getenv("FAULT_ORDERS"), O_RDWR);
  orders = mmap(NULL, sizeof(*orders), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return real_main(count, arguments, environment);
}

int __libc_start_main(Main* main, int count, char** arguments, void* a, void* b, void* c, void* d) {
  real_main = main;
  return REAL(__libc_start_main)(main_under_orders, count, arguments, a, b, c, d);
}

/* ---- The disk ---- */

int open(const char* path, int flags, ...) {
  const bool nameless = (flags & O_TMPFILE) == O_TMPFILE;
  mode_t mode = 0;
  if (nameless || (flags & O_CREAT)) {
    va_list rest;
    va_start(rest, flags);
    mode = va_arg(rest, mode_t);
    va_end(rest);
    if (nameless && orders && (orders->plain_disk || orders->shared_disk)) return refuse(ENOTSUP);
    if (fails(kDisk)) return -1;
  }
  return REAL(open)(path, flags, mode);
}

FILE* fopen(const char* path, const char* mode) {
  return mode[0] != 'r' && fails(kDisk) ? NULL : REAL(fopen)(path, mode);
}

static bool is_on_disk(int file) {
  struct stat info;
  return file > STDERR_FILENO && fstat(file, &info) == 0 && S_ISREG(info.st_mode);
}

/* A write that goes wrong does so halfway. */
ssize_t write(int file, const void* bytes, size_t size) {
  if (!is_on_disk(file)) return REAL(write)(file, bytes, size);
  const ssize_t half = REAL(write)(file, bytes, size / 2);
  if (half < 0 || fails(kDisk)) return -1;
  return half + REAL(write)(file, (const char*)bytes + half, size - (size_t)half);
}

size_t fwrite(const void* items, size_t size, size_t count, FILE* file) {
  if (!is_on_disk(fileno(file))) return REAL(fwrite)(items, size, count, file);
  const size_t half = REAL(fwrite)(items, size, count / 2, file);
  fflush(file);
  if (fails(kDisk)) return half;
  return half + REAL(fwrite)((const char*)items + half * size, size, count - half, file);
}

int fsync(int file) { return fails(kDisk) ? -1 : REAL(fsync)(file); }
int fdatasync(int file) { return fails(kDisk) ? -1 : REAL(fdatasync)(file); }
int mkdir(const char* path, mode_t mode) { return fails(kDisk) ? -1 : REAL(mkdir)(path, mode); }
int rename(const char* from, const char* to) { return fails(kDisk) ? -1 : REAL(rename)(from, to); }

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  return fails(kDisk) ? -1 : REAL(linkat)(from_folder, from, to_folder, to, flags);
}

int symlink(const char* target, const char* link) {
  if (orders && orders->plain_disk) return refuse(EPERM);
  return fails(kDisk) ? -1 : REAL(symlink)(target, link);
}

int flock(int file, int operation) {
  return orders && orders->plain_disk ? refuse(ENOLCK) : REAL(flock)(file, operation);
}

/* ---- Memory and threads ---- */

void* __libc_malloc(size_t size);
void* __libc_realloc(void* memory, size_t size);

static _Thread_local bool in_new __attribute__((tls_model("initial-exec")));

static bool has_no_room(size_t size) {
  const bool for_new = in_new;
  in_new = false;
  if (orders == NULL || size < (size_t)orders->least_bytes) return false;
  return (for_new && fails(kNew)) || fails(kMalloc);
}

void* malloc(size_t size) { return has_no_room(size) ? NULL : __libc_malloc(size); }

void* realloc(void* memory, size_t size) {
  return has_no_room(size) ? NULL : __libc_realloc(memory, size);
}

/* operator new, which calls malloc and deals with its failure. */
void* _Znwm(size_t size) {
  static void* (*_Atomic real)(size_t);
  if (real == NULL) real = REAL(_Znwm);
  in_new = true;
  return real(size);
}

void* mmap(void* start, size_t size, int protection, int flags, int file, off_t offset) {
  return fails(kMapping) ? MAP_FAILED : REAL(mmap)(start, size, protection, flags, file, offset);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* how, void* (*run)(void*), void* with) {
  return fails(kThread) ? errno : REAL(pthread_create)(thread, how, run, with);
}

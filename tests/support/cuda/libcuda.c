// Stands in for NVIDIA's libcuda.so.1. The driver's functions are in driver.py: this file hands them to the
// bindings, and runs the threads of a kernel that was compiled for the host. SETUP is a line of Python.
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <ucontext.h>

int PyGILState_Ensure(void);
void PyGILState_Release(int);
int PyRun_SimpleString(const char *);

void *(*find_function)(const char *);  // set by SETUP

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *missing) {
  if (!find_function) {
    int state = PyGILState_Ensure();
    if (PyRun_SimpleString(SETUP)) abort();
    PyGILState_Release(state);
  }
  *function = find_function(name);
  if (missing) *missing = !*function;
  return 0;
}

enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 18, WARP = 32 };
enum { FINISHED, FAULTED, DIVERGED };

struct { unsigned x; } blockIdx, threadIdx;
static ucontext_t scheduler, threads[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static long long exchanged[MOST_THREADS];
static void (*kernel)(const long long *);
static const long long *arguments;
static unsigned group_size, ended;
static sigjmp_buf on_fault;

void __syncthreads(void) { swapcontext(&threads[threadIdx.x], &scheduler); }

long long exchange(long long bits, unsigned distance) {
  if (group_size % WARP || distance >= WARP) __builtin_trap();  // The mask names all of a warp.
  exchanged[threadIdx.x] = bits;
  __syncthreads();
  bits = exchanged[threadIdx.x ^ distance];
  __syncthreads();
  return bits;
}

static void run_thread(void) {
  kernel(arguments);
  ++ended;
}

// Each thread runs alone as far as its next barrier. Every other group takes them in reverse.
static int run_group(int synchronises) {
  for (unsigned k = 0; k < group_size && synchronises; ++k) {
    getcontext(&threads[k]);
    threads[k].uc_stack = (stack_t){.ss_sp = stacks[k], .ss_size = STACK_BYTES};
    threads[k].uc_link = &scheduler;
    makecontext(&threads[k], run_thread, 0);
  }
  for (ended = 0; !ended;) {
    for (unsigned k = 0; k < group_size; ++k) {
      threadIdx.x = blockIdx.x % 2 ? group_size - 1 - k : k;
      if (synchronises) swapcontext(&scheduler, &threads[threadIdx.x]);
      else run_thread();
    }
  }
  return ended == group_size ? FINISHED : DIVERGED;
}

static void fault(int signal) { siglongjmp(on_fault, 1); }

int run_grid(void (*function)(const long long *), const long long *values, unsigned groups, unsigned size,
             int synchronises) {
  static const int signals[] = {SIGILL, SIGTRAP, SIGSEGV, SIGBUS, SIGFPE};
  enum { SIGNALS = sizeof signals / sizeof *signals };
  struct sigaction handler = {.sa_handler = fault}, before[SIGNALS];
  volatile int outcome = FINISHED;
  kernel = function, arguments = values, group_size = size;
  for (int k = 0; k < SIGNALS; ++k) sigaction(signals[k], &handler, &before[k]);
  if (sigsetjmp(on_fault, 1)) outcome = FAULTED;
  for (blockIdx.x = 0; blockIdx.x < groups && outcome == FINISHED; ++blockIdx.x) outcome = run_group(synchronises);
  for (int k = 0; k < SIGNALS; ++k) sigaction(signals[k], &before[k], 0);
  return outcome;
}

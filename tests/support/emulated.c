// Runs one program through Glasswork's driver. emulated.py writes the job to standard input, as 64-bit words,
// and reads the outputs from standard output. Every buffer ends at an inaccessible page, and starts poisoned.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CALL_FIELDS = 16, FAILURE_CODE = 12, MOST_ARGUMENTS = 1024 };  // of %Call in driver.ll

extern int64_t kernels[];
int run(int64_t *call);

static void fail(const char *why) {
  fputs(why, stderr);
  exit(1);
}

static int64_t next(void) {
  int64_t word;
  if (fread(&word, sizeof word, 1, stdin) != 1) fail("the job is cut short");
  return word;
}

static char *guarded(size_t size) {
  size_t page = sysconf(_SC_PAGESIZE), room = (size / page + 1) * page;
  char *start = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + page, room, PROT_READ | PROT_WRITE)) fail("no memory");
  return (char *)memset(start + page, 0xff, room) + room - size;
}

int main(void) {
  int64_t threads = next(), scratch = next(), buffers = next();
  int64_t *call = calloc(CALL_FIELDS + buffers + 1 + MOST_ARGUMENTS, 8), *slots = call + CALL_FIELDS;
  size_t *sizes = calloc(buffers + 1, sizeof *sizes);
  for (int64_t k = 0; k < buffers; k++) {  // The slot after these stays zero, for the symbols' values.
    slots[k] = (int64_t)guarded(sizes[k] = next());
    if (next() && fread((void *)slots[k], 1, sizes[k], stdin) != sizes[k]) fail("a buffer is cut short");
  }

  int64_t steps = next(), *table = calloc(4 * steps + 1, 8);
  for (int64_t *row = table; row < table + 4 * steps; row += 4) {
    row[0] = kernels[next()];
    row[1] = next();
    row[3] = next();
    if (row[3] > MOST_ARGUMENTS) fail("too many arguments");
    int64_t *pairs = calloc(2 * row[3], 8);
    for (int64_t k = 0; k < 2 * row[3]; k++) pairs[k] = next();
    row[2] = (int64_t)pairs;
  }

  char *scratches = guarded(threads * scratch);
  int64_t header[] = {(int64_t)table, steps, threads, (int64_t)scratches, scratch, 0, buffers + 1};
  memcpy(call, header, sizeof header);
  while (run(call)) continue;
  if (call[FAILURE_CODE]) fail("a kernel reported a failure");

  for (int64_t outputs = next(); outputs; outputs--) {
    int64_t k = next();
    fwrite((void *)slots[k], 1, sizes[k], stdout);
  }
  return 0;
}

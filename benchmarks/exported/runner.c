/* Runs an exported library named `net` on recorded calls: runner WEIGHTS CALLS RESULTS THREADS
 *
 * Both files are 64-bit words. CALLS has each output's rank and item size, the number of calls, and then the
 * calls' inputs. RESULTS gets the calls' outputs. A tensor is its rank, its shape, its size in bytes, and its
 * data, padded to a word.
 *
 * After a pass over the calls it prints each one's nanoseconds. Each line of input asks for another pass.
 * With -DSTATE, the calls of a pass share a state. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "net.h"

#ifdef STATE
#define CALL(function) net_state_##function(state, inputs, outputs)
#else
#define CALL(function) net_##function(model, inputs, outputs)
#endif

static void check(int result) {
    if (result) exit((fprintf(stderr, "%s\n", net_error()), result));
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static int64_t *read_words(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) abort();
    size_t size = ftell(file);
    int64_t *words = malloc(size);
    rewind(file);
    if (!words || fread(words, 1, size, file) != size) abort();
    fclose(file);
    return words;
}

static void pass(net_model *model, int64_t *words, FILE *results) {
    static gw_tensor outputs[NET_OUTPUTS]; /* Their memory serves every pass. */
    static int64_t shapes[NET_OUTPUTS][NET_MAX_RANK], room[NET_OUTPUTS];
    int64_t *types = words, *next = words + 2 * NET_OUTPUTS, sizes[NET_OUTPUTS];
    gw_tensor inputs[NET_INPUTS];
#ifdef STATE
    net_state *state;
    check(net_state_open(model, &state));
#endif
    for (int64_t calls = *next++; calls; calls--) {
        for (int k = 0; k < NET_INPUTS; k++) {
            inputs[k].shape = next + 1;
            next += 1 + *next;
            inputs[k].data = next + 1;
            next += 1 + (*next + 7) / 8;
        }
        int64_t start = now();
        for (int k = 0; k < NET_OUTPUTS; k++) outputs[k].shape = shapes[k];
        check(CALL(shapes));
        for (int k = 0; k < NET_OUTPUTS; k++) {
            sizes[k] = types[2 * k + 1];
            for (int axis = 0; axis < types[2 * k]; axis++) sizes[k] *= shapes[k][axis];
            if (sizes[k] > room[k]) {
                free(outputs[k].data);
                outputs[k].data = aligned_alloc(64, room[k] = (sizes[k] + 63) / 64 * 64);
            }
        }
        check(CALL(run));
        printf("%lld ", (long long)(now() - start));
        for (int k = 0; results && k < NET_OUTPUTS; k++) {
            fwrite(&types[2 * k], 8, 1, results);
            fwrite(shapes[k], 8, types[2 * k], results);
            fwrite(&sizes[k], 8, 1, results);
            fwrite(outputs[k].data, 8, (sizes[k] + 7) / 8, results);
        }
    }
#ifdef STATE
    net_state_close(state);
#endif
    if (results) fclose(results);
    printf("\n");
    fflush(stdout);
}

int main(int argc, char **argv) {
    net_model *model;
    if (argc != 5) abort();
    int64_t *words = read_words(argv[2]);
    check(net_open(argv[1], atoi(argv[4]), &model));
    pass(model, words, fopen(argv[3], "wb"));
    while (getchar() == '\n') pass(model, words, NULL);
    net_close(model);
    free(words);
    return 0;
}

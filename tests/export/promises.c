/* Holds two exported libraries to their promises: `net`, an encoder, and `talk`, a decoder with a state.
 * It runs in their folder, beside `other.weights` from a third export. */
#include <dirent.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net.h"
#include "talk.h"

#define REQUIRE(claim)                                                                         \
    if (!(claim)) {                                                                            \
        fprintf(stderr, "line %d: %s\n%s\n%s\n", __LINE__, #claim, net_error(), talk_error()); \
        abort();                                                                               \
    }
#define FAILS(call, code, text) REQUIRE((call) == (code) && strstr(net_error(), text))

enum { THREADS = 8, LONGEST = 96, WIDTH = 64, TOKENS = 11, STEPS = 150 };

static net_model *model;
static talk_model *decoder;
static talk_state *prompted;
static float encoded[THREADS][2 * LONGEST * WIDTH], decoded[THREADS][128];

static int count_threads(void) {
    int entries = 0;
    DIR *folder = opendir("/proc/self/task");
    while (readdir(folder)) entries++;
    closedir(folder);
    return entries - 2;
}

/* Runs the encoder on two rows whose length depends on the seed, and whose last token is given. */
static int encode(int seed, int64_t last, float *result) {
    int64_t length = LONGEST - 11 * seed, ids[2 * LONGEST], shape[] = {2, length}, found[NET_MAX_RANK];
    for (int k = 0; k < 2 * length; k++) ids[k] = (k * 7 + seed) % TOKENS;
    ids[2 * length - 1] = last;
    gw_tensor input = {ids, shape}, output = {result, found};
    REQUIRE(net_shapes(model, &input, &output) == 0);
    REQUIRE(found[0] == 2 && found[1] == length && found[2] == WIDTH);
    return net_run(model, &input, &output);
}

static int feed(talk_state *state, int64_t token, float *result) {
    int64_t shape[] = {1, 1}, found[TALK_MAX_RANK];
    gw_tensor input = {&token, shape}, output = {result, found};
    return talk_state_shapes(state, &input, &output) ?: talk_state_run(state, &input, &output);
}

/* Goes on from the prompt for long enough that the cache has to grow. */
static void decode(int seed, int stumbles, float *result) {
    talk_state *state;
    REQUIRE(talk_state_copy(prompted, &state) == 0);
    for (int k = 0; k < STEPS; k++) {
        if (stumbles && k % 50 == 0) REQUIRE(feed(state, TOKENS, result) == GW_ERROR_INDEX);
        REQUIRE(feed(state, (k * k + seed) % TOKENS, result) == 0);
    }
    talk_state_close(state);
}

static void *work(void *argument) {
    int seed = (int)(intptr_t)argument;
    float *result = calloc(1, sizeof encoded[0]);
    char message[80];
    snprintf(message, sizeof message, "index %d is out of range for a table of 11", 100 + seed);
    for (int round = 0; round < 20; round++) {
        FAILS(encode(seed, 100 + seed, result), GW_ERROR_INDEX, message);
        REQUIRE(encode(seed, 3, result) == 0 && !memcmp(result, encoded[seed], sizeof encoded[0]));
    }
    decode(seed, 1, result);
    REQUIRE(!memcmp(result, decoded[seed], sizeof decoded[0]));
    free(result);
    return NULL;
}

static void many_threads(void) {
    pthread_t threads[THREADS];
    REQUIRE(talk_state_open(decoder, &prompted) == 0 && feed(prompted, 5, decoded[0]) == 0);
    for (int k = 0; k < THREADS; k++) {
        REQUIRE(encode(k, 3, encoded[k]) == 0 && isfinite(encoded[k][0]) && encoded[k][0] != 0);
        decode(k, 0, decoded[k]);
    }
    REQUIRE(memcmp(decoded[0], decoded[1], sizeof decoded[0]));
    for (intptr_t k = 0; k < THREADS; k++) REQUIRE(pthread_create(&threads[k], NULL, work, (void *)k) == 0);
    for (int k = 0; k < THREADS; k++) pthread_join(threads[k], NULL);
}

static void bad_calls(void) {
    int64_t ids[4] = {0}, found[] = {1, 3, WIDTH};
    float result[4 * WIDTH];
    gw_tensor input = {ids, (int64_t[]){1, 4}}, output = {result, found};
#define WITH_SHAPE(...) net_run(model, &(gw_tensor){ids, (int64_t[]){__VA_ARGS__}}, &(gw_tensor){result, NULL})
    FAILS(WITH_SHAPE(0, 4), GW_ERROR_SHAPE, "input 'ids' has the shape 0x4, but the library takes 1..");
    FAILS(WITH_SHAPE(1, -4), GW_ERROR_SHAPE, "1x-4");
    FAILS(WITH_SHAPE(1, INT64_MAX), GW_ERROR_SHAPE, "1x9223372036854775807");
    FAILS(WITH_SHAPE(1000000, 1000000), GW_ERROR_MEMORY, "bytes of memory are needed");
    FAILS(WITH_SHAPE(1000000000000, 1000000000000), GW_ERROR_MEMORY, "larger than any memory");
    FAILS(net_run(model, &input, &output), GW_ERROR_SHAPE, "output 'y' needs 1024 bytes");
    FAILS(net_run(NULL, &input, &output), GW_ERROR_ARGUMENT, "model");
    FAILS(net_run(model, NULL, &output), GW_ERROR_ARGUMENT, "inputs");
    FAILS(net_run(model, &(gw_tensor){NULL, input.shape}, &output), GW_ERROR_ARGUMENT, "data of input 'ids'");
    FAILS(net_run(model, &(gw_tensor){ids, NULL}, &output), GW_ERROR_ARGUMENT, "shape of input 'ids'");
    FAILS(net_run(model, &input, &(gw_tensor){NULL, NULL}), GW_ERROR_ARGUMENT, "data of output 'y'");
    FAILS(net_shapes(model, &input, &(gw_tensor){NULL, NULL}), GW_ERROR_ARGUMENT, "shape of output 'y'");
    gw_tensor inside = {memset(result + 4 * WIDTH - 8, 0, sizeof ids), input.shape};
    FAILS(net_run(model, &inside, &(gw_tensor){result, NULL}), GW_ERROR_ARGUMENT, "'y' overlaps that of 'ids'");
    REQUIRE(WITH_SHAPE(1, 4) == 0);
    talk_state *state;
    REQUIRE(talk_state_copy(NULL, &state) == GW_ERROR_ARGUMENT && !state);
    REQUIRE(talk_state_run(NULL, &input, &output) == GW_ERROR_ARGUMENT);
}

/* Opens a copy of the weights that lacks some bytes at its end, or has one bit flipped. */
static int open_spoilt(long cut, long flipped, net_model **opened) {
    static char bytes[1 << 20];
    FILE *file = fopen("net.weights", "rb");
    long size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    if (flipped) bytes[(flipped + size) % size] ^= 0x80;
    file = fopen("spoilt.weights", "wb");
    fwrite(bytes, 1, cut < size ? size - cut : 0, file);
    fclose(file);
    return net_open("spoilt.weights", 1, opened);
}

static void bad_files(void) {
    net_model *opened;
    FAILS(net_open("missing%s", 1, &opened), GW_ERROR_WEIGHTS, "missing%s: the weights cannot be opened: No such");
    FAILS(net_open(".", 1, &opened), GW_ERROR_WEIGHTS, "Is a directory");
    FAILS(net_open("net.h", 1, &opened), GW_ERROR_WEIGHTS, "not a file of weights");
    FAILS(net_open("other.weights", 1, &opened), GW_ERROR_WEIGHTS, "another export");
    FAILS(open_spoilt(1 << 20, 0, &opened), GW_ERROR_WEIGHTS, "not a file of weights");
    FAILS(open_spoilt(1, 0, &opened), GW_ERROR_WEIGHTS, "damaged: the file has");
    FAILS(open_spoilt(0, 64, &opened), GW_ERROR_WEIGHTS, "checksum");
    FAILS(open_spoilt(0, -1, &opened), GW_ERROR_WEIGHTS, "checksum");
    FAILS(net_open(NULL, 1, &opened), GW_ERROR_ARGUMENT, "NULL");
    FAILS(net_open("net.weights", -1, &opened), GW_ERROR_ARGUMENT, "found -1");
    REQUIRE(!opened && open_spoilt(0, 0, &opened) == 0);
    net_close(opened);
    net_close(NULL);
}

static void in_a_child(void) {
    int status;
    if (!fork()) {
        static float result[2 * LONGEST * WIDTH];
        REQUIRE(encode(0, 3, result) == 0 && !memcmp(result, encoded[0], sizeof result));
        net_close(model);
        _exit(0);
    }
    REQUIRE(wait(&status) > 0 && status == 0);
}

int main(void) {
    for (int life = 0; life < 2; life++) {
        REQUIRE(net_open("net.weights", 3, &model) == 0 && talk_open("talk.weights", 0, &decoder) == 0);
        REQUIRE(life || !*net_error());
        many_threads();
        REQUIRE(count_threads() >= 3);
        bad_calls();
        bad_files();
        in_a_child();
        net_close(model);
        talk_close(decoder); /* Its state keeps it alive. */
        REQUIRE(feed(prompted, 1, decoded[0]) == 0);
        talk_state_close(prompted);
        for (int tries = 0; count_threads() > 1; tries++) { /* A thread that was joined may still be listed. */
            REQUIRE(tries < 5000);
            usleep(1000);
        }
    }
    model = NULL, decoder = NULL, prompted = NULL;
    puts("kept");
    return 0;
}

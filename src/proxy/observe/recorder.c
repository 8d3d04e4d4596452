/*
 * A trace names each 512 tokens of a prompt, but the key's blocks vary in size. A trace block is
 * named after its position and the key block in which it ends:
 *
 *     key     | a | b |   c   |      d      |  e |
 *     trace   |    c,0    |    d,1    |   e,2    |
 *
 * Equal names then mean equal prefixes. That needs a prefix to have the same length each time, so
 * bytes become tokens at a fixed rate, and not at the one that the router keeps learning.
 *
 * The key's hashes would let a reader test a guess at a prompt, and their seed is not always
 * secret. So the names are enciphered, under a key that exists only in this process, or among the
 * replicas that share state. So are the names of sessions, models and tenants.
 */
#include "proxy/observe/recorder.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/random.h"
#include "base/spool.h"
#include "metrics/metrics.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BLOCK_TOKENS = 512,
    BLOCKS_MAX = 32768, /* Which make a line of half the spool's queue. */
    ID_BITS = 53,       /* What every JSON reader holds exactly. */
    FILES_MAX = 100,
};

struct recorder {
    double origin_s; /* When timestamps were zero. */
    double tokens_per_byte;
    bool writes_names;
    uint64_t secret[2];
    const _Atomic uint64_t *shared_secret; /* Among replicas, it takes the place of `secret`. */

    int file;
    struct spool *spool;
    size_t bytes_max;
    _Atomic size_t bytes; /* Passes the bound once, and then recording is over. */
};

/* One block of the cipher. */
struct block_name {
    uint64_t hash;
    uint64_t position;
};

/* These come before the prompt's blocks, and have positions that no block has. */
enum label {
    LABEL_SESSION,
    LABEL_MODEL,
    LABEL_TENANT,
    LABEL_COUNT,
};

struct recording {
    struct recorder *recorder;
    double arrived_s;
    uint32_t input_tokens;
    uint32_t block_count;
    struct slice model; /* Both lie after the names. */
    struct slice tenant;
    struct block_name names[];
};

static void count_loss(size_t requests)
{
    metrics_record(METRIC_RECORDING_LOSSES, NO_LABELS, (double)requests);
}

static void on_lines_lost(size_t count)
{
    count_loss(count);
    log_warning("--record-trace lost %zu lines: the file is stalled, or its disk is full", count);
}

/* A restart must neither fail on the last run's trace nor destroy it, so it takes the next name. */
static bool open_file(struct recorder *recorder, const char *path, struct problem *problem)
{
    for (int number = 0; number < FILES_MAX; number++) {
        char name[PATH_MAX + 8];
        snprintf(name, sizeof name, number ? "%s.%d" : "%s", path, number);

        /* Without O_NONBLOCK, opening a pipe would wait for its reader. */
        int file = open(name, O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0600);
        if (file < 0)
            return problem_set(problem, "--record-trace: cannot write to %s: %s", name,
                               strerror(errno));

        struct stat status;
        bool is_in_use = flock(file, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
        if (!is_in_use && fstat(file, &status) == 0 && status.st_size == 0) {
            fcntl(file, F_SETFL, 0);
            recorder->file = file;
            LOG_AT(number ? LOG_WARNING : LOG_INFO, "recording a trace in %s%s", name,
                   number ? ", to keep what is under the name given" : "");
            return true;
        }
        close(file);
    }
    return problem_set(problem, "--record-trace: %s and its %d numbered successors all exist", path,
                       FILES_MAX - 1);
}

bool recorder_create(const struct options *options, const _Atomic uint64_t *shared_secret,
                     struct recorder **recorder, struct problem *problem)
{
    if (!options->recording_path)
        return true;
    struct recorder *made = *recorder = malloc(sizeof *made);
    if (!made)
        return problem_set(problem, "out of memory");

    bool is_replica = options->store_url != NULL;
    *made = (struct recorder){
        .origin_s = clock_now_s() - (is_replica ? clock_unix_s() : 0),
        .writes_names = options->records_names,
        .shared_secret = is_replica ? shared_secret : NULL,
        .tokens_per_byte = 1 / options->recording_token_bytes,
        .secret = {random_seed(), random_seed()},
        .file = -1,
        .bytes_max = options->recording_bytes_max,
    };
    if (!open_file(made, options->recording_path, problem))
        return false;
    made->spool = spool_start(made->file, on_lines_lost);
    return made->spool || problem_set(problem, "out of memory");
}

void recorder_destroy(struct recorder *recorder)
{
    if (!recorder)
        return;
    if (spool_stop(recorder->spool) && recorder->file >= 0)
        close(recorder->file);
    free(recorder);
}

/* Every turn of a chat repeats its opening, at whichever replica the turn arrives. */
static uint64_t session_of(const struct routing_key *key)
{
    uint64_t opening = key->blocks[MAX(key->opening_count, 1) - 1].hash;
    return hash_chain(key->scope, key->session.id_hash ? key->session.id_hash : opening);
}

static struct slice keep_text(char *room, struct slice text)
{
    if (text.length > 0)
        memcpy(room, text.data, text.length);
    return (struct slice){room, text.length};
}

struct recording *recording_begin(struct recorder *recorder, const struct routing_key *key,
                                  struct slice model, struct slice tenant, double arrived_s)
{
    double rate = recorder->tokens_per_byte;
    uint32_t tokens = routing_key_tokens(key, key->count, rate);
    if (tokens == 0)
        return NULL;

    uint32_t count = howmany(tokens, BLOCK_TOKENS);
    size_t names_bytes = (LABEL_COUNT + count) * sizeof(struct block_name);
    struct recording *recording = NULL;
    if (count <= BLOCKS_MAX && recorder->bytes <= recorder->bytes_max)
        recording = malloc(sizeof *recording + names_bytes + model.length + tenant.length);
    if (!recording) {
        count_loss(1);
        return NULL;
    }
    char *texts = (char *)recording->names + names_bytes;
    *recording = (struct recording){
        .recorder = recorder,
        .arrived_s = arrived_s,
        .model = keep_text(texts, model),
        .tenant = keep_text(texts + model.length, tenant),
        .input_tokens = tokens,
        .block_count = count,
    };

    const uint64_t labels[] = {session_of(key), hash_bytes(model, 0), hash_bytes(tenant, 0)};
    for (enum label label = 0; label < LABEL_COUNT; label++)
        recording->names[label] = (struct block_name){labels[label], BLOCKS_MAX + label};

    for (uint32_t position = 0, last = 0; position < count; position++) {
        uint32_t end_tokens = MIN((position + 1) * BLOCK_TOKENS, tokens);
        while (routing_key_tokens(key, last + 1, rate) < end_tokens)
            last++;
        recording->names[LABEL_COUNT + position] =
            (struct block_name){key->blocks[last].hash ^ key->scope, position};
    }
    return recording;
}

static bool encipher_names(struct recording *recording)
{
    const struct recorder *recorder = recording->recorder;
    const uint64_t shared[2] = {recorder->shared_secret ? *recorder->shared_secret : 0};
    const unsigned char *secret =
        (const void *)(recorder->shared_secret ? shared : recorder->secret);
    unsigned char *names = (unsigned char *)recording->names;
    int size = (int)((LABEL_COUNT + recording->block_count) * sizeof *recording->names);

    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    bool done = cipher && EVP_EncryptInit(cipher, EVP_aes_128_ecb(), secret, NULL) &&
                EVP_EncryptUpdate(cipher, names, &size, names, size);
    EVP_CIPHER_CTX_free(cipher);
    return done;
}

static void add_label(struct buffer *line, const char *member, struct slice text,
                      const struct recording *recording, enum label label)
{
    if (text.length > 0 && recording->recorder->writes_names)
        json_add_text(line, member, text);
    else if (text.length > 0)
        buffer_printf(line, ",\"%s\":\"%012" PRIx64 "\"", member,
                      recording->names[label].hash >> 16);
}

static bool format_line(struct buffer *line, struct recording *recording, struct recorded_end end)
{
    if (!encipher_names(recording))
        return false;

    /* Both times are cut alike, so that a turn never seems to overlap the one that follows it. */
    double origin_s = recording->recorder->origin_s;
    uint64_t arrived_ms = (uint64_t)((recording->arrived_s - origin_s) * 1000);
    uint64_t ended_ms = (uint64_t)((clock_now_s() - origin_s) * 1000);
    buffer_printf(line,
                  "{\"timestamp\":%" PRIu64 ",\"input_length\":%" PRIu32
                  ",\"output_length\":%" PRIu32 ",\"duration_ms\":%" PRIu64
                  ",\"outcome\":\"%s\",\"session_id\":\"%016" PRIx64 "\"",
                  arrived_ms, recording->input_tokens, end.output_tokens, ended_ms - arrived_ms,
                  end.outcome, recording->names[LABEL_SESSION].hash);
    add_label(line, "model", recording->model, recording, LABEL_MODEL);
    add_label(line, "tenant", recording->tenant, recording, LABEL_TENANT);
    if (end.is_background)
        buffer_append_text(line, ",\"background\":true");

    buffer_append_text(line, ",\"hash_ids\":[");
    for (uint32_t i = 0; i < recording->block_count; i++) {
        buffer_append_unsigned(line, recording->names[LABEL_COUNT + i].hash >> (64 - ID_BITS));
        buffer_append_text(line, i + 1 < recording->block_count ? "," : "]}\n");
    }
    return !line->failed;
}

static bool take_room(struct recorder *recorder, size_t bytes)
{
    size_t before = atomic_fetch_add(&recorder->bytes, bytes);
    bool fits = before + bytes <= recorder->bytes_max;
    if (!fits && before <= recorder->bytes_max)
        log_warning("recording has stopped: the trace has reached --record-trace-size");
    return fits;
}

void recording_finish(struct recording *recording, struct recorded_end end)
{
    struct buffer line = {0};
    if (format_line(&line, recording, end) && take_room(recording->recorder, line.length))
        spool_add(recording->recorder->spool, buffer_slice(&line));
    else
        count_loss(1);
    buffer_free(&line);
    free(recording);
}

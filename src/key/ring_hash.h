/* The hashes of the replaced routers' rings, bit for bit, so that sessions keep their engines. */
#pragma once

#include "base/slice.h"

/* production-stack's: MD5, big-endian. Its first 64 bits order points as all 128 do. */
uint64_t ring_hash_md5(struct slice text);

/* vllm-project/router's: a furc hash over MurmurHash64A, hashed once more. */
uint64_t ring_hash_furc(struct slice text);

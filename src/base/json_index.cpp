// Only simdjson's first stage is used. It validates UTF-8 and finds the structure without copying
// or padding the text, and leaves scalars alone, so -Infinity and lone surrogates get through.
#include "base/json_index.h"

#include <algorithm>
#include <simdjson.h>

namespace
{
constexpr size_t kept_capacity = size_t{1} << 20;
thread_local std::unique_ptr<simdjson::internal::dom_parser_implementation> indexer;
} // namespace

json_index_status json_index(const char *text, size_t length, uint32_t **offsets, size_t *count)
{
    if (length == 0)
        return JSON_INDEX_EMPTY;

    if (!indexer || indexer->capacity() < length) {
        indexer.reset();
        if (simdjson::get_active_implementation()->create_dom_parser_implementation(
                std::max(length, kept_capacity), 1, indexer) != simdjson::SUCCESS) {
            indexer.reset();
            return JSON_INDEX_NO_MEMORY;
        }
    }

    const auto *bytes = reinterpret_cast<const uint8_t *>(text);
    switch (indexer->stage1(bytes, length, simdjson::stage1_mode::regular)) {
    case simdjson::SUCCESS:
        *offsets = indexer->structural_indexes.get();
        *count = indexer->n_structural_indexes;
        return JSON_INDEX_OK;
    case simdjson::EMPTY:
        return JSON_INDEX_EMPTY;
    default:
        return utf8_is_valid(text, length) ? JSON_INDEX_BAD_STRING : JSON_INDEX_BAD_UTF8;
    }
}

void json_index_shrink()
{
    if (indexer && indexer->capacity() > kept_capacity)
        indexer.reset();
}

bool utf8_is_valid(const char *text, size_t length)
{
    return length == 0 || simdjson::validate_utf8(text, length);
}

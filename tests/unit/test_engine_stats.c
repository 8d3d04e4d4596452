#include "unit.h"

#include "control/engine_stats.h"

TEST(series_are_summed_under_whole_names)
{
    struct engine_stats stats;
    engine_stats_read(
        SLICE("# HELP vllm:num_requests_waiting 99\n"
              "vllm:num_requests_waiting{engine=\"0\",model_name=\"a} 7\\\"\"} 30.0\r\n"
              "vllm:num_requests_waiting{engine=\"1\"} 0.0 1700000000\n"
              "vllm:num_requests_waiting_by_reason{reason=\"capacity\"} 30.0\n"
              "vllm:num_requests_running 2e0\n"
              "vllm:num_requests_running{engine=\"1\"} NaN\n"
              "vllm:cache_config_info{mamba_block_size=\"9\",note=\"block_size=\\\"1\\\"\","
              "block_size=\"16\",num_gpu_blocks=\"100\"} 1.0\n"
              "broken{a=\"\n"),
        &stats);
    assert_true(stats.process.has_load);
    assert_int_equal((int)stats.total.waiting, 30);
    assert_int_equal((int)stats.total.running, 2);
    assert_int_equal((int)stats.total.cache_tokens, 1600);
    assert_int_equal(stats.rank_count, 2);
    assert_int_equal((int)stats.of_rank[0].waiting, 30);
}

TEST(a_new_start_time_or_a_falling_counter_shows_a_restart)
{
    struct process_stats before = {.has_load = true, .started_unix_s = 5, .prompt_tokens = 10};
    struct process_stats after = before;
    after.prompt_tokens = 11;
    assert_false(process_stats_show_restart(&before, &after));
    after.started_unix_s = 6;
    assert_true(process_stats_show_restart(&before, &after));
    assert_true(process_stats_show_restart(&before, &(struct process_stats){.has_load = true}));
    assert_false(process_stats_show_restart(&before, &(struct process_stats){0}));
}

RUN_TESTS(CASE(series_are_summed_under_whole_names),
          CASE(a_new_start_time_or_a_falling_counter_shows_a_restart))

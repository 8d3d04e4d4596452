#include "unit.h"

#include "monitor/engine_stats.h"

#include <math.h>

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

TEST(a_new_name_is_preferred_and_never_added_to_the_old)
{
    struct engine_stats stats;
    engine_stats_read(SLICE("vllm:gpu_prefix_cache_hits_total 7\n"
                            "vllm:prefix_cache_hits_total{engine=\"0\"} 10\n"
                            "vllm:prefix_cache_hits_total{engine=\"1\"} 20\n"
                            "vllm:gpu_prefix_cache_queries_total 120\n"
                            "vllm:kv_cache_usage_perc{engine=\"0\"} 0.5\n"
                            "vllm:kv_cache_usage_perc{engine=\"1\"} 0.25\n"
                            "vllm:gpu_cache_usage_perc 0.9\n"),
                      &stats);
    assert_true(stats.figures[FIGURE_CACHE_HITS] == 30);
    assert_true(stats.figures[FIGURE_HIT_RATE] == 0.25);
    assert_true(stats.figures[FIGURE_CACHE_USAGE] == 0.5);
    assert_true(isnan(stats.figures[FIGURE_WAITING]));
}

TEST(a_series_is_not_skipped_with_one_whose_name_it_extends)
{
    struct engine_stats stats;
    engine_stats_read(SLICE("vllm:num_requests{a=\"1\"} 1\n"
                            "vllm:num_requests{a=\"2\"} 1\n"
                            "vllm:num_requests_running{a=\"1\"} 3\n"),
                      &stats);
    assert_int_equal((int)stats.total.running, 3);
}

TEST(sglang_ranks_are_summed_only_where_they_hold_different_requests)
{
    struct engine_stats stats;
    engine_stats_read(
        SLICE("sglang:num_running_reqs{dp_rank=\"0\",tp_rank=\"0\",priority=\"\"} 5\n"
              "sglang:num_running_reqs{dp_rank=\"0\",tp_rank=\"0\",priority=\"3\"} 4\n"
              "sglang:num_running_reqs{dp_rank=\"0\",tp_rank=\"1\",priority=\"\"} 5\n"
              "sglang_num_running_reqs{dp_rank=\"1\",tp_rank=\"2\",priority=\"\"} 2\n"
              "sglang:max_total_num_tokens{dp_rank=\"0\",pp_rank=\"0\"} 1000\n"
              "sglang:max_total_num_tokens{dp_rank=\"0\",pp_rank=\"1\"} 1000\n"
              "sglang:cache_config_info{dp_rank=\"1\",page_size=\"10\",num_pages=\"100\"} 1\n"),
        &stats);
    assert_int_equal((int)stats.total.running, 7);
    assert_int_equal((int)stats.total.cache_tokens, 2000);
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
          CASE(a_new_name_is_preferred_and_never_added_to_the_old),
          CASE(a_series_is_not_skipped_with_one_whose_name_it_extends),
          CASE(sglang_ranks_are_summed_only_where_they_hold_different_requests),
          CASE(a_new_start_time_or_a_falling_counter_shows_a_restart))

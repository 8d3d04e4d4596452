/* A study as one page of inline SVG, with no script and nothing to fetch. */
#include "sim/replay/study.h"

#include <math.h>

enum {
    WIDTH = 520,
    HEIGHT = 320,
    LEFT = 52,
    RIGHT = WIDTH - 14,
    TOP = 12,
    BOTTOM = HEIGHT - 44,
};

/* Okabe and Ito's colours, which the colour-blind can tell apart. Dashes tell the rest. */
static const char *const colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                      "#e69f00", "#56b4e9", "#777777"};
static const char *const dashes[] = {"none", "7 4", "2 3", "9 3 2 3"};

static const char style[] =
    ":root{color-scheme:light dark}"
    "body{font:15px/1.5 system-ui,sans-serif;max-width:1100px;margin:2em auto;padding:0 1em}"
    "h1{font-size:1.5em}h2{font-size:1em;margin:0}pre{overflow-x:auto;font-size:13px}"
    "main{display:grid;gap:1.5em;"
    "grid-template-columns:repeat(auto-fit,minmax(min(420px,100%),1fr))}"
    "ul{display:flex;flex-wrap:wrap;gap:.2em 1.5em;list-style:none;padding:0}"
    "text{fill:currentColor;font-size:12px}.grid{stroke:#8884}"
    ".mark{paint-order:stroke;stroke:Canvas;stroke-width:4px}"
    ".goal{stroke:currentColor;stroke-dasharray:3 3}polyline{fill:none}";

struct chart {
    const char *title;
    size_t offset; /* Of its figure in a score. */
    double scale;  /* From that figure to the chart's unit. */
    double top;
    double mark; /* A level to draw, or zero. */
    const char *mark_name;
    bool is_share;
};

static void write_escaped(struct buffer *out, struct slice text)
{
    for (const char *at = text.data; at < slice_end(text); at++) {
        if (*at == '<' || *at == '&')
            buffer_printf(out, "&#%d;", *at);
        else
            buffer_append_byte(out, *at);
    }
}

static void write_stroke(struct buffer *out, size_t position)
{
    buffer_printf(out, " stroke=\"%s\" stroke-dasharray=\"%s\" stroke-width=\"%d\"",
                  colours[position % COUNT_OF(colours)], dashes[position / COUNT_OF(colours)],
                  position == 0 ? 3 : 2);
}

/* 1, 2 or 5 times a power of ten, such that there are at most eight. */
static double tick_step(double range)
{
    double power = pow(10, floor(log10(range / 8)));
    double least = range / 8 / power;
    if (least > 2)
        return power * (least > 5 ? 10 : 5);
    return power * (least > 1 ? 2 : 1);
}

static double across(double speed, double speed_max)
{
    return LEFT + (RIGHT - LEFT) * speed / speed_max;
}

static double up(const struct chart *chart, double value)
{
    return BOTTOM - (BOTTOM - TOP) * value / chart->top;
}

static double figure_of(const struct chart *chart, const struct score *score)
{
    return chart->scale * *(const double *)(const void *)((const char *)score + chart->offset);
}

/* Times far below the objective would otherwise lie along the axis, one on top of another. */
static struct chart fit_to_curves(struct chart chart, const struct study *study)
{
    double highest = 0;
    for (size_t i = 0; i < study->count; i++) {
        for (size_t point = 0; point < CURVE_POINTS; point++)
            highest = MAX(highest, figure_of(&chart, &study->findings[i].curve[point]));
    }
    if (!chart.is_share && highest > 0)
        chart.top = MIN(chart.top, 1.25 * highest);
    return chart;
}

static void write_axes(struct buffer *out, const struct chart *chart, double speed_max)
{
    double step = tick_step(chart->top);
    for (int i = 0; i * step <= chart->top * 1.001; i++) {
        double y = up(chart, i * step);
        buffer_printf(out,
                      "<path class=\"grid\" d=\"M%d %.1fH%d\"/>"
                      "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%g</text>",
                      LEFT, y, RIGHT, LEFT - 8, y + 4, i * step);
    }
    step = tick_step(speed_max);
    for (int i = 0; i * step <= speed_max; i++)
        buffer_printf(out, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%g</text>",
                      across(i * step, speed_max), BOTTOM + 18, i * step);
    buffer_printf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">Load: replay speed</text>",
                  (LEFT + RIGHT) / 2, BOTTOM + 38);
}

static void write_mark(struct buffer *out, const struct chart *chart)
{
    double y = up(chart, chart->mark);
    buffer_printf(out,
                  "<path class=\"goal\" d=\"M%d %.1fH%d\"/>"
                  "<text class=\"mark\" x=\"%d\" y=\"%.1f\">%s</text>",
                  LEFT, y, RIGHT, LEFT + 4, y + 14, chart->mark_name);
}

static void write_chart(struct buffer *out, const struct study *study, const struct chart *chart)
{
    double speed_max = study->findings[0].curve[CURVE_POINTS - 1].speed;
    buffer_printf(out,
                  "<section><h2>%s</h2><svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">",
                  chart->title, WIDTH, HEIGHT, chart->title);
    write_axes(out, chart, speed_max);

    /* The first policy is drawn last, on top. A curve that climbs out of the chart is cut off. */
    for (size_t i = study->count; i-- > 0;) {
        const struct finding *finding = &study->findings[i];
        buffer_append_text(out, "\n<polyline clip-path=\"url(#plot)\"");
        write_stroke(out, i);
        buffer_append_text(out, " points=\"");
        for (const struct score *score = finding->curve; score < finding->curve + CURVE_POINTS;
             score++) {
            buffer_printf(out, "%.1f,%.1f ", across(score->speed, speed_max),
                          up(chart, MIN(figure_of(chart, score), 100 * chart->top)));
        }
        buffer_printf(out, "\"><title>%.*s</title></polyline>", SLICE_PRINT(finding->name));
    }
    if (chart->mark > 0 && chart->mark <= chart->top)
        write_mark(out, chart);
    buffer_append_text(out, "</svg></section>\n");
}

static void write_legend(struct buffer *out, const struct study *study)
{
    buffer_append_text(out, "<ul>");
    for (size_t i = 0; i < study->count; i++) {
        buffer_append_text(out, "<li><svg width=\"30\" height=\"10\"><path d=\"M0 5H30\"");
        write_stroke(out, i);
        buffer_printf(out, "/></svg> %.*s</li>", SLICE_PRINT(study->findings[i].name));
    }
    buffer_append_text(out,
                       "</ul>\n<p>Curves are cut off at the top of a chart, so a policy that is "
                       "missing from one is above it at every speed.</p>\n");
}

static void write_charts(struct buffer *out, const struct study *study)
{
    const struct objective *scored = &study->experiment.scored;
    const struct chart charts[] = {
        {"Requests within the scored objective, %", offsetof(struct score, within_objective), 100,
         100, 100 * scored->share, "capacity", .is_share = true},
        {"Time to first token: p90, seconds", offsetof(struct score, ttft_s.p90), 1,
         2 * scored->ttft_s, scored->ttft_s, "objective"},
        {"Time to first token: mean, seconds", offsetof(struct score, ttft_s.mean), 1,
         scored->ttft_s},
        {"Time to first token: p99, seconds", offsetof(struct score, ttft_s.p99), 1,
         4 * scored->ttft_s},
        {"Time for each later token: p90, ms", offsetof(struct score, tpot_s.p90), 1000,
         2000 * scored->tpot_s, 1000 * scored->tpot_s, "objective"},
        {"Cache hit rate, % of prompt tokens", offsetof(struct score, hit_rate), 100,
         MIN(110 * study->endless_hit_rate + 1, 100), 100 * study->endless_hit_rate,
         "an endless cache", .is_share = true},
    };
    buffer_printf(out,
                  "<svg width=\"0\" height=\"0\" style=\"position:absolute\"><clipPath id=\"plot\">"
                  "<rect y=\"%d\" width=\"%d\" height=\"%d\"/></clipPath></svg>\n<main>",
                  TOP - 2, WIDTH, HEIGHT);
    for (size_t i = 0; i < COUNT_OF(charts); i++) {
        struct chart chart = fit_to_curves(charts[i], study);
        write_chart(out, study, &chart);
    }
    buffer_append_text(out, "</main>\n");
}

void study_write_report(const struct study *study, struct buffer *out)
{
    buffer_printf(out,
                  "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">"
                  "<meta name=\"viewport\" content=\"width=device-width,initial-scale=1\">"
                  "<title>kvroute simulate</title><style>%s</style>\n"
                  "<h1>Latency against load, on simulated engines</h1>\n<pre>",
                  style);
    struct buffer table = {0};
    study_write_table(study, &table);
    write_escaped(out, buffer_slice(&table));
    out->failed |= table.failed;
    buffer_free(&table);
    buffer_append_text(out, "</pre>\n");

    write_legend(out, study);
    write_charts(out, study);
    buffer_append_text(out, "</html>\n");
}

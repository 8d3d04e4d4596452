#include "app/manual.h"

static const char description[] =
    ".SH DESCRIPTION\n"
    "kvroute stands between OpenAI\\-style clients and engines such as vLLM.\n"
    "It sends each request where it will be answered soonest:\n"
    "usually to the engine that already holds its prefix.\n"
    "It takes the flags of production\\-stack's router and of vllm\\-project/router.\n"
    ".PP\n"
    "Sizes take K, M and G.\n"
    "Times are in seconds, or take ms, s, m and h.\n"
    ".SH OPTIONS\n";

static const char ending[] =
    ".SH SIGNALS\n"
    ".TP\n.B SIGTERM\nFinish open requests, then exit.\n"
    ".TP\n.B SIGINT\nExit now, as on a second SIGTERM.\n"
    ".TP\n.B SIGHUP\nRead the configuration and TLS files again, and reopen the access log.\n"
    ".SH EXIT STATUS\n"
    "0 after a signal to stop, 2 for a command line that cannot be read,\n"
    "and 1 for any other failure.\n"
    ".SH FILES\n"
    ".TP\n.I /etc/kvroute/kvroute.yaml\nThe settings of kvroute.service.\n"
    ".TP\n.I /etc/kvroute/environment\nIts variables, such as VLLM_API_KEY.\n";

static void write_line(struct buffer *out, const char *before, struct slice text, const char *after)
{
    /* The zero-width character keeps a leading dot or quote from being taken as a request. */
    buffer_printf(out, "%s\\&", before);
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] == '-')
            buffer_append_text(out, "\\-");
        else if (text.data[i] == '\\')
            buffer_append_text(out, "\\e");
        else
            buffer_append_byte(out, text.data[i]);
    }
    buffer_printf(out, "%s\n", after);
}

static void write_usage(struct buffer *out, struct slice line)
{
    const char *gap = slice_find(line, SLICE("  "));
    if (!gap) {
        write_line(out, ".TP\n\\fB", line, "\\fR");
        return;
    }
    write_line(out, ".TP\n\\fB", slice_between(line.data, gap), "\\fR");
    write_line(out, "", slice_trim(slice_between(gap, slice_end(line))), "");
}

void manual_write(struct slice help, struct buffer *out)
{
    struct slice summary = slice_cut(&help, '\n');
    slice_cut(&summary, ' ');
    summary.length -= slice_ends_with(summary, ".");
    buffer_append_text(out, ".TH KVROUTE 1 \"\" \"kvroute " KVROUTE_VERSION "\"\n.nh\n.ad l\n");
    write_line(out, ".SH NAME\nkvroute \\- ", summary, "");

    /* A line's indent says what it is. The first section is the usage. */
    size_t sections = 0;
    while (help.data) {
        struct slice line = slice_cut(&help, '\n');
        struct slice text = slice_trim(line);
        if (text.length == 0)
            continue;

        if (text.data == line.data && ++sections == 1) {
            buffer_append_text(out, ".SH SYNOPSIS\n");
        } else if (text.data == line.data) {
            buffer_append_text(out, sections == 2 ? description : "");
            write_line(out, ".SS ", slice_first(text, text.length - 1), "");
        } else if (sections == 1) {
            write_usage(out, text);
        } else if (slice_starts_with(line, "  -")) {
            write_line(out, ".TP\n\\fB", text, "\\fR");
        } else {
            write_line(out, "", text, "");
        }
    }
    buffer_append_text(out, ending);
}
